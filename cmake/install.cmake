# find_package(onchip) gives the target onchip::onchip.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/onchip)
install(TARGETS onchip EXPORT onchip COMPONENT library INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE COMPONENT library)
install(EXPORT onchip NAMESPACE onchip:: FILE onchipConfig.cmake DESTINATION ${package_dir}
        COMPONENT library)
write_basic_package_version_file(onchipConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/onchipConfigVersion.cmake DESTINATION ${package_dir}
        COMPONENT library)
