# With this folder on LD_LIBRARY_PATH, any program finds the stand-in GPU.
stand_in_driver = shared_library(
  'cuda',
  'driver.cpp',
  custom_target(
    input: stand_in_calls,
    output: 'stand_in_calls.h',
    command: ['sh', '-c', 'grep -ohE "[{].cu[A-Z][A-Za-z0-9_]+" "$@" | sed "s/^..//; s/.*/STAND_IN_CALL(&)/"', 'sh', '@INPUT@'],
    capture: true,
  ),
  link_with: stand_in,
  link_args: '-Wl,--exclude-libs,ALL',
  dependencies: internals_dep,
  gnu_symbol_visibility: 'hidden',
  soversion: 1,
)
