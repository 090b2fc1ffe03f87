call_name = '"(cu[A-Z]|hip[A-Z]|hsa_)[A-Za-z0-9_]+'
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
