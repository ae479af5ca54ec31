# All of these are Debian 12 packages; `dev` installs them.

find_package(Qt6 6.4 REQUIRED COMPONENTS Widgets Svg Concurrent Test)
find_package(Protobuf REQUIRED)
find_package(absl REQUIRED)
find_package(benchmark REQUIRED)
find_package(CLI11 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(simdjson REQUIRED)
find_package(Threads REQUIRED)
find_package(tl-expected REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(ZLIB REQUIRED)

find_package(PkgConfig REQUIRED)
pkg_check_modules(Graphviz REQUIRED IMPORTED_TARGET libgvc libcgraph)
pkg_check_modules(Zip REQUIRED IMPORTED_TARGET libzip)
