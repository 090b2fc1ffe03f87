library_sources += files(
  'files.cpp',
  'hwloc_xml.cpp',
  'machine.cpp',
  'nccl_xml.cpp',
  'numa.cpp',
  'ranking.cpp',
  'this_machine.cpp',
)
