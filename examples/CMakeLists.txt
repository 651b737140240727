# Builds the examples against an installed Weft:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-examples
cmake_minimum_required(VERSION 3.10)
project(weft_examples C)

find_package(ucx 1.22 REQUIRED)

foreach(example am client_server rma tag uct)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} ucx::ucp)
endforeach()
