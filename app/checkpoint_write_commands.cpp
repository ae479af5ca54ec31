// The `checkpoint` subcommands that make a new one: merge, convert, fuse and split.

#include "app/checkpoint_command.h"
#include "app/sharding_json.h"
#include "base/text.h"
#include "base/units.h"
#include "io/checkpoint/layout_file.h"
#include "io/checkpoint/writer.h"

#include <set>

namespace shardscope {
namespace {

using namespace checkpoint;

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

} // namespace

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

} // namespace shardscope
