call_name = '"(cu[A-Z]|nvrtc[A-Z]|hip[A-Z]|hsa_)[A-Za-z0-9_]+'
# With this folder on LD_LIBRARY_PATH, any program finds the stand-in GPU.
stand_in_driver = shared_library(
  'cuda',
  'driver.cpp',
  custom_target(
    input: stand_in_calls,
    output: 'stand_in_calls.h',
    command: ['sh', '-c', 'grep -ohE "$0" "$@" | sort -u | sed "s/^.//; s/.*/STAND_IN_CALL(&)/"', call_name, '@INPUT@'],
    capture: true,
  ),
  link_with: stand_in,
  link_args: '-Wl,--exclude-libs,ALL',
  dependencies: internals_dep,
  gnu_symbol_visibility: 'hidden',
  soversion: 1,
)
# A build that found no nvcc compiles its kernel at run time, so the stand-in is NVRTC too.
stand_in_compiler = custom_target(
  output: 'libnvrtc.so.13',
  command: ['ln', '-sf', 'libcuda.so.1', '@OUTPUT@'],
  depends: stand_in_driver,
  build_by_default: true,
)
