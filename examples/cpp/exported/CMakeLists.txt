cmake_minimum_required(VERSION 3.18)
project(exported CXX)

find_package(blockmap 0.1 REQUIRED)

add_executable(exported main.cpp)
target_link_libraries(exported PRIVATE blockmap::blockmap)
# The compiled model needs libtorch.so, and does not know where it is.
target_link_libraries(exported PRIVATE -Wl,--no-as-needed "${BLOCKMAP_TORCH_ROOT}/lib/libtorch.so")
