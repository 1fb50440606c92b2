cmake_minimum_required(VERSION 3.18)
project(classify C)

# MODEL is a SavedModel's folder. Android's toolchain file sets ANDROID_ABI.
find_program(THALWEG thalweg REQUIRED NO_CMAKE_FIND_ROOT_PATH)
set(MODEL_TARGET host CACHE STRING "The target for which the model is built")
if(ANDROID_ABI)
  set(MODEL_TARGET ${ANDROID_ABI})
endif()

set(BUILT ${CMAKE_CURRENT_BINARY_DIR}/digits)
add_custom_command(
  OUTPUT ${BUILT}/digits.h ${BUILT}/libdigits.a
  COMMAND ${THALWEG} compile ${MODEL} 1,28,28,1 --target ${MODEL_TARGET} --name digits --out ${BUILT}
  DEPENDS ${MODEL}/saved_model.pb ${MODEL}/variables/variables.index
  VERBATIM)

add_executable(classify classify.c ${BUILT}/digits.h)
target_include_directories(classify PRIVATE ${BUILT})
target_link_libraries(classify PRIVATE ${BUILT}/libdigits.a m)
