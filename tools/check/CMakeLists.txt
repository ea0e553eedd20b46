if(NOT TARGET pindown-uring)
  return()
endif()

# The tests use this too. They choose between the shared libraries and the static ones.
add_library(check-ways STATIC device.c device_uring.c)
target_include_directories(check-ways PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(check-ways PUBLIC PkgConfig::liburing Threads::Threads)
