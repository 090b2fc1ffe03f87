# What an installed C++ library has beside its code.
install_subdir('../engine/include/railio', install_dir: get_option('includedir'))

import('pkgconfig').generate(
  name: 'railio',
  description: 'Moves host and GPU memory between processes and nodes',
  libraries: ['-L${libdir}', '-lrailio'],
)

import('pkgconfig').generate(
  name: 'railio_c',
  description: 'The C interface of railio',
  libraries: ['-L${libdir}', '-lrailio_c'],
)

libdir_to_prefix = ''
foreach _ : get_option('libdir').split('/')
  libdir_to_prefix += '../'
endforeach
foreach name : ['railio-config.cmake', 'railio-config-version.cmake']
  configure_file(
    input: f'@name@.in',
    output: name,
    format: 'cmake@',
    configuration: {
      'VERSION': meson.project_version(),
      'SOVERSION': soversion,
      'INCLUDEDIR': get_option('includedir'),
      'LIBDIR_TO_PREFIX': libdir_to_prefix,
    },
    install_dir: get_option('libdir') / 'cmake' / 'railio',
  )
endforeach
