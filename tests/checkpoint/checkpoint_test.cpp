#include "base/random.h"
#include "checkpoint/checks.h"
#include "checkpoint/rearrange.h"
#include "checkpoint/values.h"
#include "io/checkpoint/pickling.h"
#include "io/checkpoint/reader.h"
#include "io/checkpoint/writer.h"
#include "io/files.h"
#include "tests/support/full_disk.h"
#include "tests/support/test.h"

#include <cstring>
#include <numeric>

using namespace shardscope;
using namespace shardscope::checkpoint;
using namespace shardscope::test;
namespace fs = std::filesystem;

namespace {

StoredArray arrayOf(DType dtype, Shape shape, std::string bytes) {
    const std::int64_t length = std::ssize(bytes);
    return {.dtype = dtype,
            .shape = std::move(shape),
            .extents = {{.length = length, .memory = std::make_shared<const std::string>(std::move(bytes))}}};
}

SavedTensor wholeTensor(const std::string& name, const StoredArray& array) {
    SavedTensor tensor{.name = name, .keys = {name}, .dtype = array.dtype, .shape = array.shape};
    tensor.addPiece(0, wholeRegion(array.shape), array);
    return tensor;
}

/// Each letter is one int8.
SavedTensor letters(const std::string& name, const std::string& text, std::int64_t rows = 1) {
    return wholeTensor(name, arrayOf(DType::Int8, {rows, std::ssize(text) / rows}, text));
}

Checkpoint holding(const std::vector<SavedTensor>& tensors) {
    Checkpoint saved;
    for (const SavedTensor& tensor : tensors)
        saved.tensors[tensor.name] = tensor;
    return saved;
}

std::string bytesOf(const SavedTensor& tensor) {
    std::string bytes;
    must(readRegion(tensor, wholeRegion(tensor.shape), bytes));
    return bytes;
}

std::string said(const std::vector<Finding>& findings) {
    std::string text;
    for (const Finding& finding : findings)
        text += finding.code + ": " + finding.message + "\n";
    return text;
}

std::string checked(const Checkpoint& saved) {
    Progress progress;
    return said(must(check(saved, Depth::Values, progress)));
}

Result<std::vector<Finding>> writeByColumns(const SavedTensor& tensor, std::vector<Rank> ranks,
                                            const WriteOptions& options) {
    Progress progress;
    const NamedLayouts layouts{{tensor.name, Layout::fromMapping(ProcessMesh::line(std::move(ranks)), {-1, 0})}};
    return writeCheckpoint(holding({tensor}), layouts, options, progress);
}

class Draws {
public:
    explicit Draws(std::uint64_t seed) : m_key(seed) {}
    int below(std::int64_t limit) { return static_cast<int>(m_key.bits(m_next++) % limit); }

    SavedTensor tensor(const std::string& name) {
        Shape shape(below(4));
        for (std::int64_t& length : shape)
            length = below(2) == 0 ? 6 : below(8);
        const auto dtype = static_cast<DType>(1 + below(static_cast<int>(DType::Complex64)));
        std::string bytes(elementCount(shape) * sizeOf(dtype), '\0');
        for (char& byte : bytes)
            byte = static_cast<char>(below(256));
        return wholeTensor(name, arrayOf(dtype, shape, bytes));
    }

    Layout layout(const Shape& whole, bool even) {
        const Shape shape{1 + below(3), 1 + below(2)};
        std::vector<Rank> ranks(elementCount(shape));
        std::iota(ranks.begin(), ranks.end(), below(2));
        for (std::size_t i = 1; i < ranks.size(); ++i)
            std::swap(ranks[i], ranks[below(static_cast<int>(i) + 1)]);
        DimsMapping mapping(whole.size(), -1);
        for (int axis = 0; axis < 2; ++axis)
            if (const std::size_t split = below(3); split < whole.size() && (!even || whole[split] % shape[axis] == 0))
                mapping[split] = axis;
        return Layout::fromMapping(must(ProcessMesh::make(shape, ranks)), mapping);
    }

private:
    RandomKey m_key;
    std::uint64_t m_next = 0;
};

} // namespace

class CheckpointTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void randomLayoutsAndBackKeepEveryBit() {
        for (int seed = 0; seed < 15; ++seed) {
            Draws draws(seed);
            const Scratch scratch;
            Progress progress;
            const Checkpoint original = holding({draws.tensor("a"), draws.tensor("b"), draws.tensor("c")});
            Checkpoint current = original;
            for (int hop = 0; hop < 4; ++hop) {
                // Three sharded formats, and then one of the whole ones.
                WriteOptions options{.out = scratch.path(std::to_string(hop)),
                                     .format = static_cast<Format>(hop < 3 ? draws.below(3) : 3 + 2 * draws.below(2)),
                                     .release = static_cast<Release>(1 + draws.below(2))};
                options.safetensors =
                    options.format == Format::Distcp && options.release == Release::Paddle33 && draws.below(2) == 0;
                NamedLayouts layouts;
                for (const auto& [name, tensor] : current.tensors)
                    layouts[name] = draws.layout(tensor.shape, options.format != Format::Distcp);
                must(writeCheckpoint(current, layouts, options, progress));
                current = must(readCheckpoint(options.out));
                QCOMPARE(said(current.findings), std::string());
                QVERIFY(firstError(must(check(current, Depth::Replicas, progress))) == nullptr);
                for (const auto& [name, tensor] : original.tensors) {
                    QCOMPARE(current.tensors.at(name).shape, tensor.shape);
                    QVERIFY(bytesOf(current.tensors.at(name)) == *tensor.pieces[0].array->extents[0].memory);
                }
            }
        }
    }

    void readsFortranOrderFlatPiecesAndChunks() {
        StoredArray transposed = arrayOf(DType::Int8, {2, 3}, "adbecf");
        transposed.fortranOrder = true;
        QCOMPARE(bytesOf(wholeTensor("w", transposed)), std::string("abcdef"));

        SavedTensor flat{.name = "w", .dtype = DType::Int8, .shape = {3, 4}};
        StoredArray chunks = arrayOf(DType::Int8, {7}, "cdefg");
        chunks.extents.push_back(arrayOf(DType::Int8, {2}, "hi").extents[0]);
        flat.addPiece(1, wholeRegion(flat.shape), chunks, Interval{2, 9});
        flat.addPiece(0, wholeRegion(flat.shape), arrayOf(DType::Int8, {2}, "ab"), Interval{0, 2});
        VERIFY_CONTAINS(checked(holding({flat})), "gap: No file holds [2:3, 1:4] of 'w'");
        flat.addPiece(2, wholeRegion(flat.shape), arrayOf(DType::Int8, {3}, "jkl"), Interval{9, 12});
        QCOMPARE(bytesOf(flat), std::string("abcdefghijkl"));
        QCOMPARE(checked(holding({flat})), std::string());
    }

    void streamsTensorsLargerThanASlab() {
        std::string bytes(3'000'006, '\0');
        for (std::size_t i = 0; i < bytes.size(); i += 997)
            bytes[i] = static_cast<char>(i);
        const Scratch scratch;
        for (const std::int64_t rows : {1, 3}) {
            const WriteOptions options{.out = scratch.path("big"), .format = Format::Distcp, .replace = true};
            must(writeByColumns(letters("w", bytes, rows), {0, 1}, options));
            QVERIFY(bytesOf(must(readCheckpoint(options.out)).tensors.at("w")) == bytes);
        }
    }

    void findsOverlapsDifferingReplicasAndNan() {
        SavedTensor tensor = letters("w", "abcd");
        tensor.addPiece(1, {{0, 1}, {0, 4}}, arrayOf(DType::Int8, {1, 4}, "abxd"));
        tensor.addPiece(2, {{0, 1}, {3, 4}}, arrayOf(DType::Int8, {1, 1}, "z"));
        const std::string text =
            checked(holding({tensor, wholeTensor("h", arrayOf(DType::BFloat16, {2}, "\x80\x3f\xc0\x7f"))}));
        VERIFY_CONTAINS(text, "differ in 1 element: at [0, 2], rank 0 has 99 and rank 1 has 120");
        VERIFY_CONTAINS(text, "on ranks 0 and 2 are no replicas, yet both hold [0:1, 3:4]");
        VERIFY_CONTAINS(text, "'h' holds 1 NaN, the first at [1]");
        QCOMPARE(bytesOf(tensor), std::string("abcd"));
    }

    void findsNanAndInfinityInEveryFloatingType() {
        for (const DType dtype : {DType::Float16, DType::BFloat16, DType::Float32, DType::Float64}) {
            std::vector<double> values(200, 60000);
            const auto found = [&] {
                return checked(holding({wholeTensor("w", storedArrayOf(Tensor::of(dtype, {200}, values)))}));
            };
            QCOMPARE(found(), std::string());
            values[199] = -std::numeric_limits<double>::infinity();
            VERIFY_CONTAINS(found(), "1 infinite value, the first at [199]");
            values[70] = std::numeric_limits<double>::quiet_NaN();
            VERIFY_CONTAINS(found(), "1 NaN, the first at [70]");
        }
    }

    void warnsOfLayoutsThatPaddleScrambles() {
        const Scratch scratch;
        const SavedTensor tensor = letters("w", "abcdefghijkl");
        std::vector<Rank> twelve(12);
        std::iota(twelve.begin(), twelve.end(), 0);
        QCOMPARE(said(must(writeByColumns(tensor, twelve, {scratch.path("a"), Format::ModelState}))), std::string());
        VERIFY_CONTAINS(said(must(writeByColumns(tensor, twelve, {scratch.path("b"), Format::Engine}))),
                        "rank 10's piece for rank 2's");
        must(writeByColumns(tensor, {1, 0}, {scratch.path("c"), Format::ModelState}));
        VERIFY_CONTAINS(checked(must(readCheckpoint(scratch.path("c")))), "paddle_scrambles_mesh_order");
        std::vector<Finding> findings;
        const Layout grid = Layout::fromMapping(must(ProcessMesh::make({2, 2}, {0, 1, 2, 3})), {0, 1});
        checkLoader(Format::Engine, letters("w", "abcd", 2), grid, findings);
        VERIFY_CONTAINS(said(findings), "paddle_drops_pieces");
        VERIFY_CONTAINS(errorOf(writeByColumns(letters("w", "abc"), {0, 1}, {scratch.path("d"), Format::Engine})),
                        "holds only equal pieces");
    }

    void findsMissingRanksAndStaleMetadata() {
        const Scratch scratch;
        must(writeByColumns(letters("w", "abcdef"), {0, 1}, {scratch.path("old"), Format::Distcp}));
        must(writeByColumns(letters("w", "abcdef"), {0, 1, 2}, {scratch.path("new"), Format::Distcp}));
        fs::copy_file(scratch.path("new/0_0.distcp"), scratch.path("old/0_0.distcp"),
                      fs::copy_options::overwrite_existing);
        VERIFY_CONTAINS(checked(must(readCheckpoint(scratch.path("old")))), "int8 [1, 3], but it holds int8 [1, 2]");
        fs::remove(scratch.path("new/1_0.distcp"));
        const CommandResult merged = runShardscope({"checkpoint", "merge", scratch.path("new")});
        QCOMPARE(merged.exitCode, 2);
        VERIFY_CONTAINS(merged.err, "Files of rank 1 are missing: 1_0.distcp");
    }

    void fusesAndSplits() {
        const SavedTensor q = letters("q", "abcd"), k = letters("k", "KL"), v = letters("v", "VW");
        const std::vector parts{&q, &k, &v};
        const std::vector<std::string> names{"q", "k", "v"};
        const SavedTensor fused = must(fuse(parts, "qkv", {.heads = 4, .kvHeads = 2}));
        QCOMPARE(bytesOf(fused), std::string("abKVcdLW"));
        QCOMPARE(bytesOf(must(fuse(parts, "qkv", {.heads = 4, .kvHeads = 1}))), std::string("abcdKLVW"));
        QCOMPARE(bytesOf(must(splitFused(fused, names, {.heads = 4, .kvHeads = 2}))[1]), std::string("KL"));
        VERIFY_CONTAINS(errorOf(fuse(parts, "qkv", {.heads = 3, .kvHeads = 2})), "3 query heads cannot be shared");

        const std::vector ffn{&k, &v};
        const SavedTensor plain = must(fuse(ffn, "w", {})), byRank = must(fuse(ffn, "w", {.ranks = 2}));
        QCOMPARE(bytesOf(byRank), std::string("KVLW"));
        Progress progress;
        const std::string text = said(must(compare(holding({plain, q}), holding({byRank}), {}, progress)).findings);
        VERIFY_CONTAINS(text, "differs in 2 of 4 elements, first at [0, 1]: 76 against 86");
        VERIFY_CONTAINS(text,
                        "fused_order: 'w' has the same columns in another order: columns 1:2 of the first are 2:3");
        VERIFY_CONTAINS(text, "name_on_one_side: 'q' is only in");
    }

    void convertsAndVerifiesOnTheCommandLine() {
        const Scratch scratch;
        const std::string in = scratch.path("in.pdparams"), out = scratch.path("out");
        Progress progress;
        must(writeCheckpoint(holding({letters("w", "abcdef"), letters("w_moment1_0", "uvwxyz")}), {}, {in}, progress));
        const std::string layout =
            scratch.write("to.yaml", "meshes: {all: {ranks: [0, 1], axes: [mp]}}\nshard: {w: {spec: [null, mp]}}\n");
        VERIFY_CONTAINS(runShardscope({"checkpoint", "convert", in, "--to", layout, "--out", out}).out,
                        "'w_moment1_0' is laid out like 'w'");
        QCOMPARE(must(readCheckpoint(out)).tensors.at("w_moment1_0").pieces.size(), 2U);
        const CommandResult verified = runShardscope({"checkpoint", "verify", out, in});
        QCOMPARE(verified.exitCode, 0);
        VERIFY_CONTAINS(verified.out, "Equal: 2 of 2 tensors");
        VERIFY_CONTAINS(runShardscope({"checkpoint", "convert", out, "--to", layout, "--out", out, "--replace"}).err,
                        "this is the input");
    }

    void aFailedWriteLeavesEarlierFilesWhole() {
        const Scratch scratch;
        WriteOptions options{scratch.path("out"), Format::Distcp};
        must(writeByColumns(letters("w", "abcd"), {0, 1}, options));
        const SavedTensor large = letters("w", std::string(100'000, 'x'));
        VERIFY_CONTAINS(errorOf(writeByColumns(large, {0, 1}, options)), "give --replace");

        options.replace = true;
        std::string failure;
        test::withFullDisk(10'000, [&] { failure = errorOf(writeByColumns(large, {0, 1}, options)); });
        VERIFY_CONTAINS(failure, "file too large; nothing was changed");
        QCOMPARE(bytesOf(must(readCheckpoint(options.out)).tensors.at("w")), std::string("abcd"));
        QCOMPARE(std::distance(fs::directory_iterator(scratch.path()), fs::directory_iterator()), 1);

        scratch.write("out/notes.txt", "mine");
        VERIFY_CONTAINS(errorOf(writeByColumns(large, {0, 1}, options)),
                        "'notes.txt' in it is no part of a checkpoint");
    }

    void refusesPicklesThatNameCode() {
        const Scratch scratch;
        const auto errorFor = [&](const char* module, const char* name) {
            const std::string call = pickled::global(module, name) + pickled::tuple(pickled::text("1")) + "R.";
            return errorOf(readCheckpoint(scratch.write("w.pdparams", std::string(pickled::kStart) + call)));
        };
        VERIFY_CONTAINS(errorFor("fractions", "Fraction"), "'fractions.Fraction'");
        VERIFY_CONTAINS(errorFor("builtins", "eval"), "'builtins.eval'");
    }

    void damagedFilesGiveErrorsThatNameThem() {
        const Scratch scratch;
        Progress progress;
        for (const Format format : {Format::Pickle, Format::Safetensors, Format::TensorStream}) {
            const WriteOptions options{.out = scratch.path("whole"), .format = format, .replace = true};
            must(writeCheckpoint(holding({letters("w", "abcdef", 2)}), {}, options, progress));
            QCOMPARE(bytesOf(must(readCheckpoint(options.out)).tensors.begin()->second), std::string("abcdef"));
            const std::string bytes = must(readFile(options.out));
            for (std::size_t at = 0; at < bytes.size(); ++at) {
                VERIFY_CONTAINS(errorOf(readCheckpoint(scratch.write("damaged", bytes.substr(0, at)))), "damaged: ");
                std::string changed = bytes;
                changed[at] = static_cast<char>(RandomKey(at).bits(0));
                if (const auto saved = readCheckpoint(scratch.write("damaged", changed)))
                    for (const auto& [name, tensor] : saved->tensors)
                        QCOMPARE(std::ssize(bytesOf(tensor)), tensor.bytes());
            }
        }
    }
};

SHARDSCOPE_TEST(CheckpointTest)
#include "checkpoint_test.moc"
