# A library of its own, since its ABI outlasts that of the C++ one, which changes its soname.
railio_c = shared_library(
  'railio_c',
  files('calls.cpp', 'channels.cpp', 'engines.cpp', 'leases.cpp', 'transfers.cpp', 'work.cpp'),
  dependencies: railio_dep,
  include_directories: private_includes,
  gnu_symbol_visibility: 'inlineshidden',
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  link_depends: 'exports.map',
  soversion: '1',
  install: true,
  install_dir: for_wheel ? package_dir / 'lib' : get_option('libdir'),
  install_rpath: for_wheel ? '' : '$ORIGIN',
)
