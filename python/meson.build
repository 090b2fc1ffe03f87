with_python = for_wheel or get_option('python') != ''
if not with_python
  subdir_done()
endif

python = import('python').find_installation(get_option('python'), pure: false)
nanobind_dir = run_command(
  python,
  ['-c', 'import nanobind; print(nanobind.__path__[0], end="")'],
  check: true,
).stdout()
sources = files(
  'native/arrays.cpp',
  'native/calls.cpp',
  'native/channels.cpp',
  'native/deferred.cpp',
  'native/engine.cpp',
  'native/events.cpp',
  'native/integers.cpp',
  'native/memory.cpp',
  'native/module.cpp',
  'native/peers.cpp',
  'native/sessions.cpp',
  'native/stats.cpp',
  'native/work.cpp',
)

# nanobind's library keeps to the stable ABI from CPython 3.12 on. python/build-wheel asks for that.
stable_abi = for_wheel and get_option('python.allow_limited_api')

interpreters = {python.language_version(): python}
if get_option('bundle_python') != ''
  other = import('python').find_installation(get_option('bundle_python'), pure: false)
  interpreters = {other.language_version(): other} + interpreters
endif
foreach version, interpreter : interpreters
  nanobind_dep = declare_dependency(
    compile_args: ['-isystem', nanobind_dir / 'include', stable_abi ? '-DPy_LIMITED_API=0x030c0000' : []],
    dependencies: interpreter.dependency().as_system(),
  )
  nanobind = static_library(
    f'nanobind-@version@',
    nanobind_dir / 'src' / 'nb_combined.cpp',
    cpp_args: ['-I' + nanobind_dir / 'ext/robin_map/include', '-DNB_BUILD', '-DNDEBUG', '-fno-strict-aliasing', '-w'],
    dependencies: nanobind_dep,
    gnu_symbol_visibility: 'hidden',
    override_options: ['unity=off'],
    pic: true,
  )
  module = interpreter.extension_module(
    '_native',
    sources,
    dependencies: [railio_dep, nanobind_dep],
    link_with: nanobind,
    link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'native/exports.map',
    link_depends: 'native/exports.map',
    # nanobind hides its own types, and GCC warns of any that are more visible than their members.
    gnu_symbol_visibility: 'hidden',
    install: for_wheel,
    subdir: 'railio',
    kwargs: stable_abi ? {'limited_api': '3.12'} : {},
  )
  if version == python.language_version()
    extension = module
  endif
endforeach

if for_wheel
  package_dir = python.get_install_dir() / 'railio'
  install_subdir('railio', install_dir: python.get_install_dir(), exclude_directories: '__pycache__')
  install_data('../engine/include/railio/railio_c.h', install_dir: package_dir / 'include/railio')
  install_data('wheel/librailio_c.ld', rename: 'librailio_c.so', install_dir: package_dir / 'lib')
  configure_file(
    input: 'wheel/railio_c.pc.in',
    output: 'railio_c.pc',
    configuration: {'VERSION': meson.project_version()},
    install_dir: package_dir / 'lib/pkgconfig',
  )
endif
