find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS arrays.cpp module.cpp tenstorrent.cpp
                    weights.cpp ../baselines/paper_softmax.cpp)
target_link_libraries(_core PRIVATE onchip_c_api)
if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION onchip)
  if(ONCHIP_HIGHWAY_TYPE STREQUAL SHARED_LIBRARY)
    # A wheel cannot hold a link, so the file takes the name that the loader looks for.
    install(FILES $<TARGET_FILE:hwy::hwy> DESTINATION onchip RENAME $<TARGET_SONAME_FILE_NAME:hwy::hwy>)
    set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN)
  endif()
else()
  # Beside the sources, so that the tests import the package in place.
  set(ONCHIP_PACKAGE_DIR ${PROJECT_SOURCE_DIR}/python/onchip CACHE PATH "Where the extension goes")
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${ONCHIP_PACKAGE_DIR})
endif()
