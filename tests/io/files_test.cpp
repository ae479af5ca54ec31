#include "io/npz.h"
#include "io/recognise.h"
#include "tests/io/fixtures.h"

namespace shardscope {

using namespace test;

class FilesTest : public QObject {
    Q_OBJECT

private slots:
    void decodesText() {
        using namespace std::string_literals;
        QCOMPARE(decodeText("a\r\nb\rc\r\r\n"), "a\nb\nc\n");
        QCOMPARE(decodeText("\xFE\xFF\x4E\x2D\xD8\x3D\xDE\x00"s), "中\U0001F600");
        QCOMPARE(decodeText("# \xD6\xD0\xCE\xC4"), "# 中文");
        QCOMPARE(decodeText("caf\xE9 \x93q"), "café “q");
    }

    void replacesAFileWhole() {
        const Scratch scratch;
        const auto file = scratch.path("新 folder/a");
        must(writeFile(file, "first"));
        must(writeFile(file, "second"));
        QCOMPARE(must(readFile(file)), "second");
        QCOMPARE(std::distance(std::filesystem::directory_iterator(file.parent_path()), {}), 1);
        VERIFY_CONTAINS(errorOf(writeFile(file / "b", "x")), "its folder cannot be made");
        VERIFY_CONTAINS(errorOf(writeFile(scratch.path(), "x")), "this is a folder");
        VERIFY_CONTAINS(errorOf(readFile(scratch.path())), "this is a folder");
    }

    void recognisesByContent() {
        const Scratch scratch;
        const auto kindOf = [&](const std::string& bytes) { return must(recognise(scratch.write("a.json", bytes))); };
        for (const std::string name : {"loop.pbtxt", "annotated.txt", "loop.pir.txt", "loop.pir.json"})
            QCOMPARE(kindOf(ioFixture(name)), FileKind::Program);
        QCOMPARE(kindOf("# idea\nx = input([2])\n"), FileKind::Program);
        QCOMPARE(kindOf(ioFixture("every-key.yaml")), FileKind::Scenario);
        QCOMPARE(kindOf("progam: main.pdmodel\n"), FileKind::Scenario);
        QCOMPARE(kindOf("A listing starts with `{ // block 0`, and has a line for each op.\n"), FileKind::Unknown);
        QCOMPARE(kindOf("about: |\n  See { // block 0\nprogram: p\n"), FileKind::Scenario);
        QCOMPARE(kindOf(ioFixture("numpy.npz")), FileKind::Values);
        QCOMPARE(kindOf(R"({"machines": []})"), FileKind::Cluster);
        for (const std::string other : {R"({"ranks": {}})", "Note: read this\n", "import os\nx = input()\n", "\x89PNG",
                                        "total = sum(a)\nprint(total)\n"})
            QCOMPARE(kindOf(other), FileKind::Unknown);
        VERIFY_CONTAINS(errorOf(recognise(scratch.write("b", ""))), "the file is empty");
        VERIFY_CONTAINS(errorOf(recognise(scratch.write("b", "version https://git-lfs.github.com/spec/v1\r\n"))),
                        "LFS");
    }

    void readsWhatNumpyWrote() {
        const NamedTensors arrays = must(readNpz(sourcePath("tests/io/data/numpy.npz")));
        QVERIFY(identical(arrays.at("columns"), Tensor::of(DType::Float32, {2, 3}, Shape{0, 1, 2, 3, 4, 5})));
        QVERIFY(identical(arrays.at("big"), Tensor::of(DType::Int16, {2, 3}, Shape{0, -1, -2, -3, -4, -5})));
        QVERIFY(identical(arrays.at("half"), Tensor::filled(DType::Float16, {}, 1.5)));
        QCOMPARE(arrays.at("flags").toIntegers(), Shape({0, 0, 0, 1, 1, 1}));
        QCOMPARE(describe(arrays.at("none")), "float64 [0, 2]");
        QCOMPARE(describe(arrays.at("权重.w_0")), "uint8 [2, 3]");
        VERIFY_CONTAINS(errorOf(readNpz(sourcePath("tests/io/data/objects.npz"))),
                        "array 'thing' holds Python objects");
    }

    void everyTypeSurvivesAnArchive() {
        const Scratch scratch;
        NamedTensors arrays;
        QVERIFY(must(readNpz(scratch.write("a", must(encodeNpz(arrays))))).empty());
        for (int code = static_cast<int>(DType::Bool); code <= static_cast<int>(DType::Float64); ++code) {
            const auto dtype = static_cast<DType>(code);
            arrays[std::string(nameOf(dtype))] = Tensor::of(dtype, {3}, std::vector{0.0, -2.7, 100.1});
        }
        const NamedTensors back = must(readNpz(scratch.write("a", must(encodeNpz(arrays)))));
        for (const auto& [name, tensor] : arrays)
            QVERIFY2(identical(back.at(name), tensor), name.c_str());
        VERIFY_CONTAINS(errorOf(encodeNpz({{"w", Tensor::shapeOnly(DType::Float32, {2})}})), "values are not known");
    }

    void aDamagedArchiveNeverGivesOtherValues() {
        const Scratch scratch;
        const Tensor tensor = Tensor::of(DType::Float32, {2, 2}, Shape{1, 2, 3, 4});
        const std::string bytes = must(encodeNpz({{"w", tensor}}));
        for (int trial = 0; trial < 200; ++trial)
            for (const auto& [name, read] : readNpz(scratch.write("a", damaged(bytes, trial))).value_or(NamedTensors()))
                QVERIFY(identical(read, tensor));
        VERIFY_CONTAINS(errorOf(readNpz(scratch.write("a", bytes.substr(0, 100)))), "the archive is cut short");
    }
};

SHARDSCOPE_TEST(FilesTest)

} // namespace shardscope

#include "files_test.moc"
