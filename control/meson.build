library_sources += files(
  'address.cpp',
  'crypto.cpp',
  'framing.cpp',
  'handshake.cpp',
  'messages.cpp',
  'plane.cpp',
  'poller.cpp',
  'socket_network.cpp',
)
