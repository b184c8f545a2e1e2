cmake_minimum_required(VERSION 3.16...3.25)
project(add_one LANGUAGES CXX CUDA)

# JetPack's and apt's TensorRT are found as they are. For an unpacked one, set TENSORRT_ROOT.
find_path(TENSORRT_INCLUDE_DIR NvInferRuntime.h HINTS ${TENSORRT_ROOT} PATH_SUFFIXES include)
find_library(TENSORRT_LIBRARY nvinfer HINTS ${TENSORRT_ROOT} PATH_SUFFIXES lib)
if(NOT TENSORRT_INCLUDE_DIR OR NOT TENSORRT_LIBRARY)
  message(FATAL_ERROR "TensorRT was not found. Install libnvinfer-dev, or set -DTENSORRT_ROOT.")
endif()

add_library(add_one SHARED add_one.cu)
target_include_directories(add_one SYSTEM PRIVATE ${TENSORRT_INCLUDE_DIR})
target_link_libraries(add_one PRIVATE ${TENSORRT_LIBRARY})
# TensorRT 10 deprecates the one plugin interface that 8.5 has too. 611 and 997 warn of the
# overloads for implicit batches, which that interface hides itself.
target_compile_options(add_one PRIVATE -Wno-deprecated-declarations
  -Xcudafe=--diag_suppress=611 -Xcudafe=--diag_suppress=997)
