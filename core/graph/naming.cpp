#include "base/text.h"
#include "graph/forest.h"

#include <algorithm>
#include <array>
#include <cctype>

namespace shardscope::graph {
namespace {

enum Family : std::uint8_t { Product, Convolution, Softmax, Attention, Embedding, Norm, Activation, Loss, Pool, Other };

Family familyOf(std::string_view type) {
    static constexpr std::array<std::pair<std::string_view, Family>, 21> marks = {
        {{"matmul", Product},      {"linear", Product},      {"gemm", Product},           {"conv", Convolution},
         {"cross_entropy", Loss},  {"loss", Loss},           {"softmax", Softmax},        {"flash_att", Attention},
         {"attention", Attention}, {"embedding", Embedding}, {"lookup_table", Embedding}, {"layer_norm", Norm},
         {"rms_norm", Norm},       {"rsqrt", Norm},          {"relu", Activation},        {"gelu", Activation},
         {"silu", Activation},     {"swi", Activation},      {"tanh", Activation},        {"pool2d", Pool},
         {"pool3d", Pool}}};
    if (type == "mul" || type == "fc" || type == "mul_grad")
        return Product;
    for (const auto& [mark, family] : marks)
        if (type.find(mark) != std::string_view::npos)
            return family;
    return Other;
}

/// What a reader would call these ops, or "".
std::string kindOf(const OpGraph& ops, const Node& group) {
    std::array<int, Other + 1> counts{};
    for (const OpId op : group.ops)
        ++counts[familyOf(ops.op(op).shortType())];
    const int attentions = counts[Attention] + (counts[Product] >= 2 ? counts[Softmax] : 0);
    if (counts[Product] >= 2 && counts[Embedding] > 0)
        return "network";
    if (attentions > 0 && counts[Convolution] < 2)
        return attentions > 1 ? "transformer layers" : counts[Activation] > 0 ? "transformer layer" : "attention";
    if (counts[Convolution] >= 2)
        return counts[Convolution] == 2 && counts[Pool] == 1 ? "squeeze and excite" : "conv block";
    if (counts[Loss] > 0)
        return counts[Product] < 2 ? "loss" : "head and loss";
    if (counts[Product] >= 2 && counts[Activation] > 0)
        return "MLP";
    if (counts[Embedding] > 0 && counts[Product] == 0)
        return "embedding";
    return counts[Norm] == 1 && counts[Product] + counts[Convolution] == 0 ? "norm" : "";
}

/// "conv2d › batch_norm › relu", or the weightiest few types of a longer list.
std::string typesOf(const Forest& forest, const Node& group) {
    constexpr std::size_t kMostTypes = 3;
    std::vector<std::string> types;
    for (const OpId op : group.ops)
        if (const std::string type(forest.ops().op(op).shortType()); std::ranges::find(types, type) == types.end())
            types.push_back(type);
    if (types.size() <= kMostTypes)
        return join(types, " › ");
    std::stable_partition(types.begin(), types.end(), [](const std::string& type) { return familyOf(type) != Other; });
    return fmt::format("{}, {} …", types[0], types[1]);
}

/// The names of the group's matrices and filters, each once, without the ".w_0".
std::vector<std::string> weightsOf(const OpGraph& ops, const Node& group) {
    std::vector<std::string> names;
    for (const OpId op : group.ops)
        for (const Operand& operand : ops[op].operands) {
            const Variable& variable = ops.variableOf(operand.version);
            if (!operand.weight || !variable.shape || variable.shape->size() < 2 || variable.name.starts_with('%') ||
                ops[op].phase == OpRole::Optimize || ops[op].communicates || variable.name.starts_with('_'))
                continue;
            std::string name = variable.name.substr(0, std::min(variable.name.find(".w_"), variable.name.find('@')));
            if (names.empty() || names.back() != name)
                names.push_back(std::move(name));
        }
    return names;
}

/// "res2a" for res2a_branch1_weights and res2a_branch2a_weights. Paddle's own "linear_4" says nothing.
std::string stemOf(const std::vector<std::string>& names) {
    if (names.size() < 2)
        return {};
    std::string_view stem = names[0];
    for (const std::string& name : names)
        stem = stem.substr(0, static_cast<std::size_t>(std::ranges::mismatch(stem, name).in1 - stem.begin()));
    const std::size_t separator = stem.find_last_of("._/");
    stem = stem.substr(0, separator == std::string_view::npos ? 0 : separator);
    const bool numbered = std::ranges::any_of(stem, [](unsigned char letter) { return std::isdigit(letter) != 0; });
    return numbered && !stem.ends_with("conv2d") && !stem.ends_with("conv3d") ? std::string(stem) : std::string();
}

} // namespace

void describeGroup(Forest& forest, NodeId id) {
    Node& group = forest[id];
    if (group.kind == NodeKind::Phase || group.kind == NodeKind::Part)
        return;
    const std::vector<std::string> weights = weightsOf(forest.ops(), group);
    const std::string stem = group.kind == NodeKind::Scope || group.kind == NodeKind::Block ? stemOf(weights) : "";
    if (!weights.empty())
        group.note = weights.size() == 1 ? weights[0] : fmt::format("{} … {}", weights.front(), weights.back());
    const std::string& first = forest[group.children.front()].title;
    const std::string& last = forest[group.children.back()].title;
    if (group.kind == NodeKind::Repeat && first != last && group.title.find("…") == std::string::npos &&
        first.find(" to ") == std::string::npos)
        group.note = fmt::format("{} … {}", first, last);
    if (!group.title.empty() && (stem.empty() || group.title.ends_with(" grad"))) {
        if (!stem.empty())
            group.note.clear();
        return;
    }
    const std::string given = std::move(group.title);
    const std::string kind = group.ops.size() > 3 ? kindOf(forest.ops(), group) : "";
    const bool backward = forest.ops()[group.ops.front()].phase == OpRole::Backward;
    if (stem.empty() && kind.empty()) {
        group.title = typesOf(forest, group);
        return;
    }
    group.title = (stem.empty() ? kind : stem) + (backward ? " grad" : "");
    if (!stem.empty())
        group.note = given.empty() ? kind : given;
}

} // namespace shardscope::graph
