#include "base/text.h"
#include "graph/captions.h"

namespace shardscope::graph {
namespace {

/// In a DOT string a backslash starts a command such as \N, and an ampersand an entity.
std::string quoted(std::vector<std::string> lines) {
    std::erase(lines, "");
    std::string text = "\"";
    for (const std::string& line : lines) {
        text += &line == lines.data() ? "" : "\\n";
        for (const char letter : line) {
            if (letter == '"' || letter == '\\')
                text += '\\';
            if (letter == '&')
                text += "&amp;";
            else
                text += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
        }
    }
    return text + '"';
}

std::string lineOf(const TensorCaption& caption) {
    std::vector<std::string> parts = {caption.name, caption.shape, caption.placement};
    std::erase(parts, "");
    return join(parts, " ");
}

std::string_view fillOf(const Caption& caption) {
    return caption.communicates               ? "#FAEAC7"
           : caption.sparse                   ? "#F4E2EC"
           : caption.role == OpRole::Backward ? "#DAEEFA"
           : caption.role == OpRole::Optimize ? "#E6E2F3"
                                              : "#C7E0EE";
}

struct DotWriter {
    const Subject& subject;
    const Nesting& nesting;
    const OpenGroups& open;
    std::string text = {};
    /// For each op, the node that shows it.
    std::vector<NodeId> shownAs = std::vector<NodeId>(nesting.ops().size());

    void writeNode(NodeId id, const std::string& indent) {
        const Node& node = nesting[id];
        const Caption caption = captionOf(subject, nesting, id);
        const bool isOpen = node.isGroup() && open.contains(id);
        if (isOpen)
            text += fmt::format("{0}subgraph cluster_{1} {{\n{0}  label={2};\n", indent, id, quoted({caption.title}));
        if (!isOpen || node.op >= 0) {
            std::vector<std::string> lines = {caption.title, caption.count, caption.note, caption.traffic};
            for (const TensorCaption& weight : caption.weights)
                lines.push_back(lineOf(weight));
            text += fmt::format("{}n{} [label={}, fillcolor=\"{}\"{}{}];\n", indent, id, quoted(lines), fillOf(caption),
                                node.isGroup() ? ", peripheries=2" : "",
                                caption.inserted ? ", style=\"rounded,filled,dashed\"" : "");
            for (const OpId op : node.ops)
                shownAs[op] = id;
        }
        if (!isOpen)
            return;
        for (const NodeId child : node.children)
            writeNode(child, indent + "  ");
        text += indent + "}\n";
    }

    void writeEdges() {
        const OpGraph& ops = nesting.ops();
        std::set<VersionId> inputs;
        std::map<std::pair<std::string, NodeId>, std::set<VersionId>> edges;
        for (const OpId op : nesting[kRoot].ops)
            for (const Operand& operand : ops[op].operands) {
                if (operand.from < 0 ? operand.weight : shownAs[operand.from] == shownAs[op])
                    continue;
                if (operand.from < 0 && inputs.insert(operand.version).second)
                    text += fmt::format("  v{} [label={}, shape=ellipse, style=solid];\n", operand.version,
                                        quoted({ops.variableOf(operand.version).name}));
                const std::string from =
                    operand.from < 0 ? fmt::format("v{}", operand.version) : fmt::format("n{}", shownAs[operand.from]);
                edges[{from, shownAs[op]}].insert(operand.version);
            }
        for (const auto& [ends, versions] : edges) {
            const std::string label = versions.size() == 1
                                          ? lineOf(captionOf(subject, ops.variableOf(*versions.begin())))
                                          : fmt::format("{} tensors", versions.size());
            text += fmt::format("  {} -> n{} [label={}];\n", ends.first, ends.second, quoted({label}));
        }
    }
};

} // namespace

std::string dotOf(const Subject& subject, const Nesting& nesting, const OpenGroups& open) {
    DotWriter writer{subject, nesting, open};
    for (const NodeId child : nesting[kRoot].children)
        writer.writeNode(child, "  ");
    writer.writeEdges();
    return "digraph program {\n"
           "  graph [fontname=\"sans-serif\", style=rounded, labeljust=l];\n"
           "  node [fontname=\"sans-serif\", fontsize=11, shape=box, style=\"rounded,filled\"];\n"
           "  edge [fontname=\"sans-serif\", fontsize=9];\n" +
           writer.text + "}\n";
}

} // namespace shardscope::graph
