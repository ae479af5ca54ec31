# What `cmake --install` lays down, and the .deb that CPack makes of it. The executable finds the rest in
# ../share/shardscope, so an installation can be moved. Cluster presets are compiled in.

set(data share/shardscope)
install(TARGETS shardscope RUNTIME DESTINATION bin)
install(DIRECTORY samples DESTINATION ${data})
install(DIRECTORY resources/python/shardscope DESTINATION ${data}/python PATTERN __pycache__ EXCLUDE)
file(GLOB_RECURSE schemas CONFIGURE_DEPENDS resources/*.schema.json)
install(FILES ${schemas} DESTINATION ${data})
install(DIRECTORY docs/ DESTINATION share/doc/shardscope PATTERN "*.sh" EXCLUDE)

install(FILES packaging/shardscope.desktop DESTINATION share/applications)
install(FILES packaging/shardscope.xml DESTINATION share/mime/packages)
install(FILES resources/icons/shardscope.svg DESTINATION share/icons/hicolor/scalable/apps)

# Takes a family's files, and their licence, from the Debian package that has them. The folder is named for the family.
function(shardscope_install_font family package)
    foreach(file IN LISTS ARGN)
        if(EXISTS "/usr/share/fonts/${file}")
            install(FILES "/usr/share/fonts/${file}" DESTINATION ${data}/fonts/${family})
        else()
            message(WARNING "${file} will not be installed with Shardscope; it comes with ${package}.")
        endif()
    endforeach()
    install(FILES "/usr/share/doc/${package}/copyright" DESTINATION ${data}/fonts/${family} OPTIONAL)
endfunction()
shardscope_install_font(Inter fonts-inter opentype/inter/Inter-Regular.otf opentype/inter/Inter-Medium.otf
    opentype/inter/Inter-SemiBold.otf opentype/inter/Inter-Bold.otf)
shardscope_install_font(JetBrains-Mono fonts-jetbrains-mono truetype/jetbrains-mono/JetBrainsMono-Regular.ttf)
# For the signs that the other two lack.
shardscope_install_font(DejaVu-Sans fonts-dejavu-core truetype/dejavu/DejaVuSans.ttf)

# Installs what `shardscope reference FORMAT` prints, so that it always describes this build.
function(shardscope_install_reference format destination name)
    set(made "${CMAKE_BINARY_DIR}/reference/${name}")
    set(filter)
    if(name MATCHES "\\.gz$")
        set(filter "COMMAND gzip -9n")
    endif()
    file(MAKE_DIRECTORY "${CMAKE_BINARY_DIR}/reference")
    install(CODE "execute_process(COMMAND \"$<TARGET_FILE:shardscope>\" reference ${format} ${filter}
        OUTPUT_FILE \"${made}\" COMMAND_ERROR_IS_FATAL ANY)")
    install(FILES "${made}" DESTINATION ${destination})
endfunction()
shardscope_install_reference(man share/man/man1 shardscope.1.gz)
shardscope_install_reference(bash share/bash-completion/completions shardscope)
shardscope_install_reference(zsh share/zsh/vendor-completions _shardscope)
shardscope_install_reference(fish share/fish/vendor_completions.d shardscope.fish)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME shardscope)
set(CPACK_PACKAGE_CONTACT "Shardscope maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "debugger and simulator for distributed training")
set(CPACK_PACKAGE_DESCRIPTION "Runs every rank of a PaddlePaddle training job on one machine, with real values
and a virtual clock, and shows why it hangs, computes wrong numbers or moves
too many bytes.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# dpkg-shlibdeps cannot see plugins. These hold Qt's xcb and offscreen platforms, its SVG icons, and Graphviz's layout.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libqt6gui6, qt6-qpa-plugins, libqt6svg6, libgvc6")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "hicolor-icon-theme, shared-mime-info")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "fonts-noto-cjk, qt6-wayland")
include(CPack)
