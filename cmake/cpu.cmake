# Sets ONCHIP_WITH_HIGHWAY. Without it, the CPU runs the fp64 reference.
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(hwy 1.0.3 CONFIG QUIET)
set(ONCHIP_WITH_HIGHWAY ${hwy_FOUND})
if(hwy_FOUND)
  get_target_property(ONCHIP_HIGHWAY_TYPE hwy::hwy TYPE)
else()
  message(WARNING "Highway was not found, so the CPU will run the slow reference. "
                  "Install Highway 1.0.3 or later (libhwy-dev on Debian) and build again.")
endif()
