project(
  'railio',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0.0',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'optimization=2', 'warning_level=2'],
)

for_wheel = get_option('wheel')

# All are looked for first, so that one message can say how to get them.
missing = []
if add_languages('cpp', native: false, required: false)
  cpp = meson.get_compiler('cpp')
  foreach name : ['fmt', 'spdlog', 'libcrypto', 'hwloc', 'pugixml', 'liburing']
    missing += dependency(name, required: false).found() ? [] : [name]
  endforeach
  headers = ['tl/expected.hpp', 'msgpack.hpp']
  headers += get_option('cli').enabled() ? ['CLI/CLI.hpp', 'nlohmann/json.hpp'] : []
  headers += get_option('rdma').enabled() ? ['infiniband/verbs.h'] : []
  foreach name : headers
    missing += cpp.has_header(name, args: '-DMSGPACK_NO_BOOST') ? [] : [name]
  endforeach
  if for_wheel and not import('python').find_installation().dependency(required: false).found()
    missing += 'Python.h'
  endif
else
  missing += 'a C++ compiler'
endif
if missing.length() > 0
  packages = run_command('bash', '-c', 'source scripts/packages.sh && echo "${build_packages[*]}"', check: true)
  error(
    'These are missing: @0@. On Debian and Ubuntu, this installs all that railio needs:\n  sudo apt-get install python3-dev @1@'.format(
      ', '.join(missing),
      packages.stdout().strip(),
    ),
  )
endif

add_project_arguments('-Wshadow', '-Wnon-virtual-dtor', language: 'cpp')
# Without this, GCC inlines no exported function into another.
add_project_arguments(cpp.get_supported_arguments('-fno-semantic-interposition'), language: 'cpp')
# Unity units include by absolute path. With that in __FILE__, no other checkout could use ccache's copy.
add_project_arguments('-fmacro-prefix-map=@0@/='.format(meson.project_source_root()), language: 'cpp')

# A wheel shares its process with frameworks that bring their own fmt, spdlog and OpenSSL. So it
# has copies of them inside, which it does not export.
fmt_dep = dependency('fmt', include_type: 'system')
spdlog_dep = dependency('spdlog', include_type: 'system')
if for_wheel
  fmt_dep = declare_dependency(
    compile_args: '-DFMT_HEADER_ONLY',
    dependencies: fmt_dep.partial_dependency(includes: true),
  )
  spdlog_dep = declare_dependency(
    compile_args: '-DSPDLOG_FMT_EXTERNAL',
    dependencies: spdlog_dep.partial_dependency(includes: true),
  )
endif
threads_dep = dependency('threads')
library_deps = [
  fmt_dep,
  spdlog_dep,
  threads_dep,
  dependency('libcrypto', static: for_wheel, include_type: 'system'),
  dependency('hwloc', version: '>=2.1', include_type: 'system'),
  dependency('pugixml', include_type: 'system'),
  dependency('liburing', version: '>=2.1', static: for_wheel, include_type: 'system'),
  cpp.find_library('dl', required: false),
]

with_rdma = cpp.has_header_symbol('infiniband/verbs.h', 'ibv_is_fork_initialized', required: get_option('rdma'))
with_gpu = get_option('gpu').allowed()
feature_args = [
  '-DRAILIO_WITH_RDMA=@0@'.format(with_rdma.to_int()),
  '-DRAILIO_WITH_GPU=@0@'.format(with_gpu.to_int()),
]

public_includes = include_directories('engine/include')
private_includes = include_directories('.')

library_sources = []
subdir('control')
subdir('topology')
subdir('engine')
subdir('backends')

# The tests link this, to reach the seams that the public interface hides.
internals = static_library(
  'railio-internals',
  library_sources,
  cpp_args: feature_args + ['-DMSGPACK_NO_BOOST', '-DRAILIO_VERSION="@0@"'.format(meson.project_version())],
  include_directories: [public_includes, private_includes],
  dependencies: library_deps,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)
internals_dep = declare_dependency(
  link_with: internals,
  compile_args: feature_args,
  include_directories: [public_includes, private_includes],
  dependencies: [fmt_dep, threads_dep],
)

# A name look-up may outlast its engine, so a library that holds the engine is never unloaded.
never_unload = '-Wl,-z,nodelete'
if for_wheel
  railio_dep = declare_dependency(
    link_with: internals,
    link_args: never_unload,
    include_directories: public_includes,
    dependencies: threads_dep,
  )
else
  # Public structures gain fields from one minor release to the next.
  version_parts = meson.project_version().split('.')
  soversion = version_parts[0] + '.' + version_parts[1]
  railio = shared_library(
    'railio',
    link_whole: internals,
    dependencies: library_deps,
    link_args: [never_unload, '-Wl,--version-script=' + meson.current_source_dir() / 'packaging/exports.map'],
    link_depends: 'packaging/exports.map',
    version: meson.project_version(),
    soversion: soversion,
    install: true,
  )
  railio_dep = declare_dependency(link_with: railio, include_directories: public_includes)
  meson.override_dependency('railio', railio_dep)
  subdir('packaging')
endif

subdir('python')
subdir('engine/api/c')
subdir('bench')
subdir('tests')

summary(
  {'RDMA': with_rdma, 'GPU': with_gpu, 'command': with_cli, 'Python': with_python, 'tests': with_tests},
  bool_yn: true,
)
summary('copy kernel compiled for', gpu_compilers.length() > 0 ? gpu_compilers : 'nothing; it is compiled at run time')
