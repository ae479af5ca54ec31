#include "sharding/paddle_code.h"

#include "base/text.h"

#include <algorithm>
#include <cctype>

namespace shardscope {
namespace {

/// "linear_0.w_0" becomes linear_0_w_0, and "%24" v_24.
std::string identifierOf(std::string name) {
    std::ranges::replace_if(
        name, [](unsigned char c) { return c >= 128 || !std::isalnum(c); }, '_');
    constexpr std::string_view kTaken[] = {"auto", "dist", "in",  "is",   "if",     "as",
                                           "or",   "for",  "def", "from", "global", "lambda"};
    const bool usable =
        !name.empty() && std::isalpha(static_cast<unsigned char>(name[0])) && std::ranges::count(kTaken, name) == 0;
    return usable ? name : (name.starts_with('_') ? "v" : "v_") + name;
}

std::string quoted(std::string_view text) {
    std::string out = "\"";
    for (const char c : text)
        out += c == '\n' ? "\\n" : c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
    return out + '"';
}

std::string meshLine(PaddleApi api, const std::string& name, const ProcessMesh& mesh) {
    std::string ranks;
    for (const char c : mesh.text())
        ranks += c == ',' ? ", " : std::string{c};
    std::vector<std::string> axes;
    for (const std::string& axis : mesh.axisNames())
        axes.push_back(quoted(std::string_view(axis)));
    return fmt::format("{} = {}.ProcessMesh({}, dim_names=[{}])\n", name, api == PaddleApi::Version2 ? "auto" : "dist",
                       ranks, join(axes, ", "));
}

std::string placementsOf(const Layout& layout) {
    std::vector<std::string> parts;
    for (const Placement& placement : layout.placements) {
        std::string op(nameOf(placement.op));
        op[0] = static_cast<char>(std::toupper(op[0]));
        parts.push_back(placement.isShard()     ? fmt::format("dist.Shard({})", placement.axis)
                        : placement.isPartial() ? fmt::format("dist.Partial(dist.ReduceType.kRed{})", op)
                                                : "dist.Replicate()");
    }
    return "[" + join(parts, ", ") + "]";
}

Result<std::string> specOf(const PlacedTensor& tensor) {
    const DimsMapping mapping = tensor.layout.mapping(tensor.axes);
    if (Layout::fromMapping(tensor.layout.mesh, mapping) != tensor.layout)
        return fail("Paddle 2 cannot say {}: it has no Partial, and one mesh axis at most splits a tensor axis",
                    tensor.layout.placementsText());
    std::vector<std::string> parts;
    for (const int meshAxis : mapping)
        parts.push_back(meshAxis < 0 ? "None" : quoted(std::string_view(tensor.layout.mesh.axisNames()[meshAxis])));
    return "[" + join(parts, ", ") + "]";
}

} // namespace

Result<std::string> paddleCodeFor(PaddleApi api, const PlacedTensor& tensor, const std::optional<PlacedTensor>& then) {
    const std::string name = identifierOf(tensor.name);
    const auto meshNameOf = [&](const PlacedTensor& placed) {
        const std::string word = placed.meshName.empty() ? "mesh" : identifierOf(placed.meshName);
        return word == name ? word + "_mesh" : word;
    };
    const std::string mesh = meshNameOf(tensor);
    std::string code = api == PaddleApi::Version2 ? "from paddle.distributed.fleet import auto\n\n"
                                                  : "import paddle.distributed as dist\n\n";
    code += meshLine(api, mesh, tensor.layout.mesh);
    std::string target = mesh;
    if (then &&
        (then->layout.mesh != tensor.layout.mesh || then->layout.mesh.axisNames() != tensor.layout.mesh.axisNames())) {
        target = meshNameOf(*then) == mesh ? "target_" + mesh : meshNameOf(*then);
        code += meshLine(api, target, then->layout.mesh);
    }
    if (api == PaddleApi::Version3) {
        code += fmt::format("{0} = dist.shard_tensor({0}, {1}, {2})\n", name, mesh, placementsOf(tensor.layout));
        return then
                   ? code + fmt::format("{0} = dist.reshard({0}, {1}, {2})\n", name, target, placementsOf(then->layout))
                   : code;
    }
    code += fmt::format("auto.shard_tensor({}, {}, {})\n", name, mesh, SS_TRY(specOf(tensor)));
    if (!then)
        return code;
    // Paddle 2 has no op that moves a tensor: it moves one for an op that wants another layout.
    return "import paddle\n" + code +
           fmt::format("{0} = auto.shard_op(paddle.assign, {1}, [{2}], [{2}])({0})\n", name, target,
                       SS_TRY(specOf(*then)));
}

} // namespace shardscope
