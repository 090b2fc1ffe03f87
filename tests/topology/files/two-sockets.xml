<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<!-- Made up. Two GPUs tie for two NICs and a slow one; one GPU has no switch; 1f:00.0 is a BMC. -->
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x00000003">
    <object type="Package" os_index="0" cpuset="0x00000001">
      <object type="NUMANode" os_index="0" cpuset="0x00000001"/>
      <object type="Bridge" bridge_type="0-1">
        <object type="Bridge" bridge_type="1-1" pci_busid="0000:10:00.0">
          <object type="PCIDev" pci_busid="0000:18:00.0" pci_type="0200 [15b3:0001] [15b3:0001] 00" pci_link_speed="63.015385">
            <object type="OSDev" name="nic0" osdev_type="3"/>
          </object>
          <object type="PCIDev" pci_busid="0000:19:00.0" pci_type="0200 [15b3:0001] [15b3:0001] 00" pci_link_speed="63.015385">
            <object type="OSDev" name="nic1" osdev_type="3"/>
          </object>
          <object type="PCIDev" pci_busid="0000:1a:00.0" pci_type="1200 [1002:0001] [1002:0001] 00" pci_link_speed="63.015385"/>
          <object type="PCIDev" pci_busid="0000:1b:00.0" pci_type="1200 [1002:0001] [1002:0001] 00" pci_link_speed="63.015385"/>
          <object type="PCIDev" pci_busid="0000:1c:00.0" pci_type="0200 [15b3:0001] [15b3:0001] 00" pci_link_speed="3.938462">
            <object type="OSDev" name="mgmt" osdev_type="3"/>
          </object>
        </object>
        <object type="PCIDev" pci_busid="0000:1f:00.0" pci_type="0300 [1a03:0001] [1a03:0001] 00" pci_link_speed="0.5"/>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x00000002">
      <object type="NUMANode" os_index="1" cpuset="0x00000002"/>
      <object type="Bridge" bridge_type="0-1">
        <object type="Bridge" bridge_type="1-1" pci_busid="0000:90:00.0">
          <object type="PCIDev" pci_busid="0000:98:00.0" pci_type="0200 [15b3:0001] [15b3:0001] 00" pci_link_speed="63.015385">
            <object type="OSDev" name="nic2" osdev_type="3"/>
          </object>
          <object type="PCIDev" pci_busid="0000:9a:00.0" pci_type="1200 [1002:0001] [1002:0001] 00" pci_link_speed="63.015385"/>
        </object>
        <object type="PCIDev" pci_busid="0000:9f:00.0" pci_type="0200 [15b3:0001] [15b3:0001] 00" pci_link_speed="63.015385">
          <object type="OSDev" name="nic3" osdev_type="3"/>
        </object>
      </object>
      <object type="Bridge" bridge_type="0-1">
        <object type="PCIDev" pci_busid="0000:ca:00.0" pci_type="1200 [1002:0001] [1002:0001] 00" pci_link_speed="63.015385"/>
      </object>
    </object>
  </object>
</topology>
