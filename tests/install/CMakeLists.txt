cmake_minimum_required(VERSION 3.16)
project(own_backend CXX)

find_package(railio 0.1 REQUIRED)
add_executable(own-backend own_backend.cpp ../support/plugin_backend.cpp)
target_link_libraries(own-backend PRIVATE railio::railio)

# A program that bundles the library copies it under this name.
add_custom_command(TARGET own-backend POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E compare_files $<TARGET_SONAME_FILE:railio::railio> $<TARGET_FILE:railio::railio>)
