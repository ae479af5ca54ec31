#include "app/command.h"
#include "app/sharding_json.h"
#include "base/text.h"
#include "base/units.h"
#include "checkpoint/checks.h"
#include "io/checkpoint/layout_file.h"
#include "io/checkpoint/reader.h"
#include "io/checkpoint/writer.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace shardscope {
namespace {

using namespace checkpoint;

constexpr const char* kPathHelp = "A checkpoint's folder, or a file of tensors";

/// A whole number prints as one. JSON has no NaN, which becomes null.
Json checksumJson(double value) {
    return std::abs(value) < 0x1p63 && value == std::trunc(value) ? Json(static_cast<std::int64_t>(value))
                                                                  : Json(value);
}

void append(std::vector<Finding>& findings, const std::vector<Finding>& more) {
    findings.insert(findings.end(), more.begin(), more.end());
}

std::string headingOf(const Checkpoint& saved) {
    Bytes bytes = 0;
    for (const auto& [name, tensor] : saved.tensors)
        bytes += tensor.bytes();
    return fmt::format("{}: {}, {}, {}\n", saved.path.string(), nameOf(saved.format),
                       formatCount(std::ssize(saved.tensors), "tensor"), formatBytes(bytes));
}

Json savedTensorJson(const SavedTensor& tensor) {
    return {{"shape", tensor.shape}, {"dtype", nameOf(tensor.dtype)}};
}

/// What a command does with a checkpoint; findings are folded afterwards.
class CheckpointCommand : public Command {
public:
    Result<Report> run(Progress& progress) final {
        Checkpoint saved = SS_TRY(readCheckpoint(m_path, m_attributes));
        Report report;
        SS_TRY(use(saved, report, progress));
        report.findings = folded(report.findings);
        return report;
    }

protected:
    virtual Result<void> use(Checkpoint& saved, Report& report, Progress& progress) = 0;

    /// The input's options, and then `own`.
    std::vector<Option> withInput(std::vector<Option> own) {
        own.insert(own.begin(), {{"path", kPathHelp, &m_path, true},
                                 {"--attrs", "The folder of the dist_attr files, if it is another", &m_attributes}});
        return own;
    }

private:
    std::string m_path, m_attributes;
};

class ShowCommand : public CheckpointCommand {
public:
    std::string name() const override { return "checkpoint show"; }
    std::string summary() const override { return "List a checkpoint's tensors and pieces, and check them"; }
    std::vector<Option> options() override {
        return withInput({{"--tensor", "Show this tensor alone, piece by piece", &m_tensor},
                          {"--quick", "Read no values: no checksums, and no check of replicas or for NaN", &m_quick}});
    }

private:
    Result<void> use(Checkpoint& saved, Report& report, Progress& progress) override {
        report.text = headingOf(saved);
        report.json = {{"format", nameOf(saved.format)}, {"tensor_count", saved.tensors.size()}};
        for (const auto& [key, value] : saved.additionInfo) {
            report.json["addition_info"][key] = value;
            report.text += fmt::format("{}: {}\n", key, value);
        }
        if (!m_tensor.empty()) {
            const SavedTensor only = *SS_TRY(saved.tensor(m_tensor));
            saved.tensors = {{only.name, only}};
        }
        report.findings = SS_TRY(check(saved, m_quick ? Depth::Regions : Depth::Values, progress));
        report.json["tensors"] = Json::object();
        TextTable table{.header = {"tensor", "type", "shape", "size", "stored by", "layout"}};
        std::string pieces;
        for (const auto& [name, tensor] : saved.tensors) {
            std::set<Rank> ranks;
            for (const Piece& piece : tensor.pieces)
                ranks.insert(piece.rank);
            table.rows.push_back(
                {name, std::string(nameOf(tensor.dtype)), formatShape(tensor.shape), formatBytes(tensor.bytes()),
                 formatRanks(std::vector(ranks.begin(), ranks.end())),
                 tensor.layout ? tensor.layout->text() : formatCount(std::ssize(tensor.pieces), "piece")});
            if (!isSharded(saved.format))
                table.rows.back().resize(4);
            if (wantsJson || !m_tensor.empty())
                report.json["tensors"][name] = SS_TRY(describe(tensor, isSharded(saved.format), pieces, progress));
        }
        table.header.resize(isSharded(saved.format) ? 6 : 4);
        report.text += "\n" + formatTable(table) + (m_tensor.empty() ? "" : "\n" + pieces);
        return {};
    }

    /// Also sets `text` to a table of the pieces.
    Result<Json> describe(const SavedTensor& tensor, bool sharded, std::string& text, Progress& progress) const {
        std::multimap<Rank, const Piece*> byRank;
        for (const Piece& piece : tensor.pieces)
            byRank.emplace(piece.rank, &piece);
        Json json = savedTensorJson(tensor), shards = Json::array();
        TextTable table{.header = {"rank", "region", "checksum"}};
        for (const auto& [rank, piece] : byRank) {
            Json shard = {{"rank", rank}, {"region", regionJson(piece->region)}};
            std::string region = formatRegion(piece->region);
            if (piece->flatRange) {
                shard["flat_range"] = {piece->flatRange->start, piece->flatRange->end};
                region += fmt::format(", elements {}:{}", piece->flatRange->start, piece->flatRange->end);
            }
            std::string sum(kUnknownText);
            if (!m_quick) {
                const double checksum = SS_TRY(checksumOf(tensor, *piece, progress));
                (sharded ? shard : json)["checksum"] = checksumJson(checksum);
                sum = fmt::format("{}", checksum);
            }
            table.rows.push_back({std::to_string(rank), region, sum});
            shards.push_back(std::move(shard));
        }
        if (tensor.layout) {
            json["mesh"] = meshJson(tensor.layout->mesh);
            json["dims_mapping"] = tensor.layout->mapping(tensor.shape.size());
        }
        if (sharded)
            json["shards"] = std::move(shards);
        text = formatTable(table);
        return json;
    }

    std::string m_tensor;
    bool m_quick = false;
};

/// A command that makes a new checkpoint, and writes it if it has `--out`.
class RewritingCommand : public CheckpointCommand {
protected:
    std::vector<Option> withOutput(std::vector<Option> own, std::string outHelp = kFileHelp) {
        own.push_back({"--out", std::move(outHelp), &m_out});
        own.push_back({"--replace", "Replace an earlier checkpoint at --out", &m_replace});
        own.push_back({"--verify", "Read what was written, and compare every value with the input's", &m_verify});
        own.push_back({"--partial", "Go on although files are missing, with the tensors that are whole", &m_partial});
        return withInput(std::move(own));
    }

    /// Refuses a checkpoint with holes, or with `--partial` drops the tensors that have them.
    Result<void> requireWhole(Checkpoint& saved, Report& report, Progress& progress) const {
        report.findings = SS_TRY(check(saved, Depth::Replicas, progress));
        for (const Finding& finding : report.findings) {
            const bool hole = finding.code == "missing_rank" || finding.code == "gap" ||
                              (finding.code == "stale_metadata" && finding.severity == Severity::Error);
            if (hole && !m_partial)
                return Failure(Error{finding.message + " Give --partial to go on with the tensors that are whole",
                                     {saved.path.string()},
                                     finding.code});
        }
        std::erase_if(saved.tensors, [](const auto& entry) { return firstGap(entry.second).has_value(); });
        if (saved.tensors.empty())
            return fail(Location{saved.path.string()}, "no tensor is whole");
        return {};
    }

    Result<void> save(const Checkpoint& saved, const NamedLayouts& layouts, WriteOptions options, Report& report,
                      Progress& progress) const {
        if (m_out.empty()) {
            report.text += "\nNothing was written: give --out.\n";
            return {};
        }
        options.out = m_out;
        options.replace = m_replace;
        options.verify = m_verify;
        const std::vector<Finding> findings = SS_TRY(writeCheckpoint(saved, layouts, options, progress));
        append(report.findings, findings);
        report.json["out"] = m_out;
        report.json["format"] = nameOf(options.format);
        report.text += fmt::format("\nWrote {} as {}", m_out, nameOf(options.format));
        if (isSharded(options.format)) {
            report.json["release"] = nameOf(options.release);
            report.text += fmt::format(", for Paddle {}", nameOf(options.release));
        }
        report.text += ".\n";
        if (m_verify) {
            report.json["verified"] = firstError(findings) == nullptr;
            report.text += firstError(findings) == nullptr ? "Read back, every value is in its place.\n" : "";
        }
        return {};
    }

    /// Lists the `shown` tensors, and writes all of them whole to one file.
    Result<void> saveWhole(const Checkpoint& saved, const std::vector<std::string>& shown, Report& report,
                           Progress& progress) const {
        TextTable table{.header = {"tensor", "type", "shape"}};
        for (const std::string& name : shown) {
            const SavedTensor& tensor = saved.tensors.at(name);
            table.rows.push_back({name, std::string(nameOf(tensor.dtype)), formatShape(tensor.shape)});
            if (!wantsJson)
                continue;
            Json json = savedTensorJson(tensor);
            json["checksum"] = checksumJson(SS_TRY(checksumOf(tensor, wholeRegion(tensor.shape), progress)));
            report.json["tensors"][name] = std::move(json);
        }
        report.text = formatTable(table);
        const Format format = m_out.ends_with(".pdiparams")     ? Format::TensorStream
                              : m_out.ends_with(".safetensors") ? Format::Safetensors
                                                                : Format::Pickle;
        return save(saved, {}, {.format = format}, report, progress);
    }

private:
    static constexpr const char* kFileHelp =
        "The file to write: a pickle, unless it ends in .pdiparams or .safetensors";

    std::string m_out;
    bool m_replace = false, m_partial = false, m_verify = false;
};

class MergeCommand : public RewritingCommand {
public:
    std::string name() const override { return "checkpoint merge"; }
    std::string summary() const override { return "Join a checkpoint's pieces into whole tensors"; }
    std::vector<Option> options() override { return withOutput({}); }

private:
    Result<void> use(Checkpoint& saved, Report& report, Progress& progress) override {
        SS_TRY(requireWhole(saved, report, progress));
        std::vector<std::string> names;
        for (const auto& [name, tensor] : saved.tensors)
            names.push_back(name);
        return saveWhole(saved, names, report, progress);
    }
};

class ConvertCommand : public RewritingCommand {
public:
    std::string name() const override { return "checkpoint convert"; }
    std::string summary() const override { return "Cut a checkpoint for another layout"; }
    std::vector<Option> options() override {
        return withOutput({{"--to", "A YAML file with a scenario's meshes and shard", &m_layout},
                           {"--mesh", "Or a mesh, such as 6 or 2x4, over which tensors keep their split axes", &m_mesh},
                           {"--format",
                            "By default the input's, or else distcp",
                            &m_format,
                            false,
                            {"model_state", "engine", "distcp"}},
                           {"--release",
                            "The Paddle that will load it; by default the input's",
                            &m_release,
                            false,
                            {"2.6", "3.0", "3.3"}},
                           {"--safetensors", "Keep distcp's pieces in safetensors files", &m_safetensors}},
                          "The folder to write");
    }

private:
    Result<void> use(Checkpoint& saved, Report& report, Progress& progress) override {
        SS_TRY(requireWhole(saved, report, progress));
        Conversion conversion = SS_TRY(planConversion(saved, SS_TRY(wanted(saved))));
        append(report.findings, conversion.findings);
        const NamedLayouts& layouts = conversion.layouts;
        saved = std::move(conversion.result);
        if (!m_layout.empty())
            saved.files.emplace_back(m_layout);
        TextTable table{.header = {"tensor", "shape", "new layout", "first piece"}};
        for (const auto& [name, tensor] : saved.tensors) {
            const Layout& layout = layouts.at(name);
            const std::vector<Rank>& ranks = layout.mesh.ranks();
            table.rows.push_back({name, formatShape(tensor.shape), layout.text(),
                                  formatShape(shapeOf(layout.regionOf(tensor.shape, ranks.front())))});
            if (!wantsJson)
                continue;
            Json json = savedTensorJson(tensor);
            std::map<Region, double> checksums;
            for (const Rank rank : std::set(ranks.begin(), ranks.end())) {
                const Region region = layout.regionOf(tensor.shape, rank);
                if (!checksums.contains(region))
                    checksums[region] = SS_TRY(checksumOf(tensor, region, progress));
                json["shards"].push_back({{"rank", rank},
                                          {"shape", shapeOf(region)},
                                          {"region", regionJson(region)},
                                          {"checksum", checksumJson(checksums[region])}});
            }
            report.json["tensors"][name] = std::move(json);
        }
        report.text = formatTable(table);
        return save(saved, layouts, target(saved), report, progress);
    }

    /// Beside `--mesh`, the file says only what is fused.
    Result<Target> wanted(const Checkpoint& saved) const {
        Target target = m_layout.empty() ? Target() : SS_TRY(readTarget(m_layout));
        if (target.meshes.empty() == m_mesh.empty())
            return fail("give the new layout once: a file with 'meshes' as --to, or a mesh as --mesh");
        if (m_mesh.empty())
            return target;
        Target onMesh = targetOnMesh(saved, SS_TRY(parseTargetMesh(m_mesh)));
        onMesh.fused = std::move(target.fused);
        return onMesh;
    }

    WriteOptions target(const Checkpoint& saved) const {
        WriteOptions options{.format = isSharded(saved.format) ? saved.format : Format::Distcp};
        for (const Format format : {Format::ModelState, Format::Engine, Format::Distcp})
            if (m_format == nameOf(format))
                options.format = format;
        const bool distcp = options.format == Format::Distcp;
        if (distcp == (saved.format == Format::Distcp) && !m_safetensors)
            options.release = saved.release.value_or(options.release);
        for (const Release release : {Release::Paddle26, Release::Paddle30, Release::Paddle33})
            if (m_release == nameOf(release))
                options.release = release;
        options.safetensors = m_safetensors || (saved.safetensors && m_format.empty() && m_release.empty());
        return options;
    }

    std::string m_layout, m_mesh, m_format, m_release;
    bool m_safetensors = false;
};

class FusionCommand : public RewritingCommand {
public:
    explicit FusionCommand(bool fuses) : m_fuses(fuses) {}

    std::string name() const override { return m_fuses ? "checkpoint fuse" : "checkpoint split"; }
    std::string summary() const override {
        return m_fuses ? "Fuse Q, K and V, or an FFN's weights, into one" : "Split a fused QKV or FFN weight";
    }
    std::vector<Option> options() override {
        return withOutput({{"--from", m_fuses ? "The parts, as in q,k,v" : "The fused tensor", &m_from, true},
                           {"--to", m_fuses ? "The new tensor's name" : "The parts' names, as in q,k,v", &m_to, true},
                           {"--heads", "Query heads. With them it is QKV, else FFN", &m_request.heads},
                           {"--kv-heads", "Key/value heads; by default as many", &m_request.kvHeads},
                           {"--ranks", "Over how many ranks the fused weight's columns are split", &m_request.ranks}});
    }

private:
    Result<void> use(Checkpoint& saved, Report& report, Progress& progress) override {
        SS_TRY(requireWhole(saved, report, progress));
        m_request.fuses = m_fuses;
        m_request.from = namesIn(m_from);
        m_request.to = namesIn(m_to);
        append(report.findings, SS_TRY(applyFusion(saved, m_request)));
        return saveWhole(saved, m_request.to, report, progress);
    }

    bool m_fuses;
    std::string m_from, m_to;
    FusionRequest m_request;
};

/// `verify` checks a checkpoint, and compares it with another if there is one. `diff` only compares.
class ComparingCommand : public CheckpointCommand {
public:
    explicit ComparingCommand(bool verifies) : m_verifies(verifies) {}

    std::string name() const override { return m_verifies ? "checkpoint verify" : "checkpoint diff"; }
    std::string summary() const override {
        return m_verifies ? "Check that a checkpoint is whole and sound, and that it equals another"
                          : "Compare two checkpoints by position, whatever their layouts";
    }
    std::vector<Option> options() override {
        return withInput(
            {{"other", "The checkpoint to compare with", &m_other, !m_verifies},
             {"--tolerance", "The largest difference that counts as none; else bit for bit", &m_tolerance}});
    }

private:
    Result<void> use(Checkpoint& saved, Report& report, Progress& progress) override {
        if (m_tolerance && !(*m_tolerance >= 0))
            return fail("--tolerance must be 0 or more");
        report.text = headingOf(saved);
        report.json["tensor_count"] = saved.tensors.size();
        // Only the first of replicas is compared, so equality says nothing of the others unless they are checked too.
        report.findings = SS_TRY(check(saved, m_verifies ? Depth::Values : Depth::Replicas, progress));
        if (firstError(report.findings) == nullptr && m_verifies)
            report.text += "Every element is stored, all replicas agree, and no value is NaN.\n";
        if (m_other.empty())
            return {};

        const Checkpoint other = SS_TRY(readCheckpoint(m_other));
        for (Finding finding : SS_TRY(check(other, Depth::Replicas, progress))) {
            finding.message = fmt::format("In {}: {}", m_other, finding.message);
            report.findings.push_back(std::move(finding));
        }
        const Comparison comparison = SS_TRY(compare(saved, other, m_tolerance, progress));
        append(report.findings, comparison.findings);
        report.json["equal"] = firstError(comparison.findings) == nullptr;
        report.json["equal_tensors"] = comparison.equalTensors;
        report.json["differences"] = Json::array();
        for (const Difference& difference : comparison.differences)
            report.json["differences"].push_back({{"tensor", difference.tensor},
                                                  {"count", difference.count},
                                                  {"position", difference.position},
                                                  {"values", {difference.left, difference.right}},
                                                  {"largest", difference.largest}});
        report.text += headingOf(other) + fmt::format("Equal: {} of {}.\n", formatCount(comparison.equalTensors),
                                                      formatCount(std::ssize(saved.tensors), "tensor"));
        return {};
    }

    bool m_verifies;
    std::string m_other;
    std::optional<double> m_tolerance;
};

} // namespace

std::unique_ptr<Command> makeCheckpointShowCommand() {
    return std::make_unique<ShowCommand>();
}
std::unique_ptr<Command> makeCheckpointMergeCommand() {
    return std::make_unique<MergeCommand>();
}
std::unique_ptr<Command> makeCheckpointConvertCommand() {
    return std::make_unique<ConvertCommand>();
}
std::unique_ptr<Command> makeCheckpointFuseCommand() {
    return std::make_unique<FusionCommand>(true);
}
std::unique_ptr<Command> makeCheckpointSplitCommand() {
    return std::make_unique<FusionCommand>(false);
}
std::unique_ptr<Command> makeCheckpointVerifyCommand() {
    return std::make_unique<ComparingCommand>(true);
}
std::unique_ptr<Command> makeCheckpointDiffCommand() {
    return std::make_unique<ComparingCommand>(false);
}

} // namespace shardscope
