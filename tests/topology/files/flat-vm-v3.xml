<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<!-- Made up. No switches, no link speeds, no NUMA node for any device; soft0 has no PCI parent. -->
<topology version="3.0">
  <object type="Machine" os_index="0" cpuset="0x00000003">
    <object type="Package" os_index="0" cpuset="0x00000001">
      <object type="NUMANode" os_index="0" cpuset="0x00000001"/>
    </object>
    <object type="Package" os_index="1" cpuset="0x00000002">
      <object type="NUMANode" os_index="1" cpuset="0x00000002"/>
    </object>
    <object type="Bridge" bridge_type="0-1">
      <object type="PCIDev" pci_busid="0000:00:10.0" pci_type="0302 [10de:0001] [10de:0001] 00" pci_link_speed="0.000000"/>
      <object type="PCIDev" pci_busid="0000:00:11.0" pci_type="0302 [10de:0001] [10de:0001] 00" pci_link_speed="0.000000"/>
      <object type="PCIDev" pci_busid="0000:00:12.0" pci_type="0302 [10de:0001] [10de:0001] 00" pci_link_speed="0.000000"/>
      <object type="PCIDev" pci_busid="0000:00:13.0" pci_type="0302 [10de:0001] [10de:0001] 00" pci_link_speed="0.000000"/>
      <object type="PCIDev" pci_busid="0000:00:18.0" pci_type="0207 [15b3:0001] [15b3:0001] 00" pci_link_speed="0.000000">
        <object type="OSDev" name="vf0" osdev_type="48"/>
      </object>
      <object type="PCIDev" pci_busid="0000:00:19.0" pci_type="0200 [1af4:0001] [1af4:0001] 00" pci_link_speed="0.000000">
        <object type="OSDev" name="eth0" osdev_type="16"/>
      </object>
    </object>
    <object type="OSDev" name="soft0" osdev_type="48"/>
    <object type="OSDev" name="dax0.0" osdev_type="3"/>
  </object>
</topology>
