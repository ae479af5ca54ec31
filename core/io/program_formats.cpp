#include "io/program_formats.h"

#include "base/text.h"
#include "io/file_content.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace shardscope::formats {
namespace {

struct Frame {
    std::string_view file;
    int line = 0;
    std::string_view heading;
    std::string_view code;
};

/// Reads `  File "train.py", line 12, in main`, and the code if it follows in the same string.
std::optional<Frame> parseFrame(std::string_view text) {
    constexpr std::string_view kFile = "File \"", kLine = "\", line ";
    const std::size_t lineEnd = std::min(text.find('\n'), text.size());
    const std::string_view code = trimmed(text.substr(lineEnd));
    text = trimmed(text.substr(0, lineEnd));
    const std::size_t fileEnd = text.starts_with(kFile) ? text.find(kLine, kFile.size()) : std::string_view::npos;
    if (fileEnd == std::string_view::npos)
        return std::nullopt;
    Frame frame{text.substr(kFile.size(), fileEnd - kFile.size()), 0, text, code};
    text.remove_prefix(fileEnd + kLine.size());
    std::from_chars(text.data(), text.data() + text.size(), frame.line);
    return frame;
}

/// Ops are made in Paddle's framework.py, so the path of that frame shows where Paddle is installed.
std::string_view paddleRootOf(const Frame& frame) {
    for (const std::string_view tail :
         {"fluid/framework.py", "base/framework.py", "fluid\\framework.py", "base\\framework.py"})
        if (frame.file.ends_with(tail))
            return frame.file.substr(0, frame.file.size() - tail.size());
    return {};
}

bool isUsers(const Frame& frame, std::string_view paddleRoot) {
    const std::string_view file = frame.file;
    const std::string_view base = file.substr(file.find_last_of("/\\") + 1);
    const bool inPaddle = paddleRoot.empty() ? file.find("-packages/paddle/") != std::string_view::npos ||
                                                   file.find("-packages\\paddle\\") != std::string_view::npos
                                             : file.starts_with(paddleRoot);
    const bool plumbing = base == "decorator.py" || base == "contextlib.py" || base == "runpy.py" ||
                          base.find("decorator-gen") != std::string_view::npos || file.starts_with("<frozen") ||
                          file.ends_with("/decorator/__init__.py") || file.ends_with("\\decorator\\__init__.py");
    return !inPaddle && !plumbing;
}

bool hasTooManyElements(Shape shape) {
    std::erase_if(shape, [](std::int64_t length) { return length <= 0; });
    return elementCount(shape) < 0;
}

Result<void> checkVariable(const Variable& variable, const Location& where) {
    constexpr int kMostLodLevels = 16;
    if (variable.shape && variable.shape->size() > kMostAxes)
        return fail(where, "'{}' has {} axes, and at most {} are possible", variable.name, variable.shape->size(),
                    kMostAxes);
    if (variable.shape && hasTooManyElements(*variable.shape))
        return fail(where, "'{}' has the shape {}, past the limit of 2^58 elements", variable.name,
                    formatShape(*variable.shape));
    if (variable.lodLevel < 0 || variable.lodLevel > kMostLodLevels)
        return fail(where, "'{}' has the impossible LoD level {}", variable.name, variable.lodLevel);
    if (!variable.layout || !variable.shape)
        return {};
    for (const Placement& placement : variable.layout->placements)
        if (placement.isShard() && placement.axis >= std::ssize(*variable.shape))
            return fail(where, "axis {} of '{}' is split, but its shape is {}", placement.axis, variable.name,
                        formatShape(*variable.shape));
    return {};
}

/// Follows the blocks that ops own. Several ops may own one block, so what a walk of the program visits is bounded too.
class NestingCheck {
public:
    explicit NestingCheck(const Program& program) : m_program(program), m_extents(program.blocks.size()) {}

    Result<void> visit(int block, int depth) {
        constexpr std::int64_t kMostVisits = 1'000'000;
        if (m_extents[block].visits > 0)
            return {};
        m_extents[block].open = true;
        Extent extent{1, 1};
        for (const Op& op : m_program.blocks[block].ops) {
            for (const int inner : op.blocks) {
                const Location where{m_program.file, op.line};
                if (inner < 0 || inner >= std::ssize(m_extents))
                    return fail(where, "op '{}' of block {} runs block {}, but the last block is {}", op.type, block,
                                inner, m_extents.size() - 1);
                if (inner == 0 || m_extents[inner].open)
                    return fail(where, "op '{}' of block {} runs block {}, which it is itself inside", op.type, block,
                                inner);
                if (depth < kDeepestNesting)
                    SS_TRY(visit(inner, depth + 1));
                extent.height = std::max(extent.height, m_extents[inner].height + 1);
                extent.visits += m_extents[inner].visits;
                if (depth >= kDeepestNesting || extent.height > kDeepestNesting || extent.visits > kMostVisits)
                    return fail(where, "blocks are nested too deeply: the limit is {} levels", kDeepestNesting);
            }
        }
        m_extents[block] = extent;
        return {};
    }

private:
    struct Extent {
        int height = 0;
        std::int64_t visits = 0;
        bool open = false;
    };

    const Program& m_program;
    std::vector<Extent> m_extents;
};

} // namespace

VarId declare(Program& program, Variable variable, int block) {
    if (variable.shape)
        for (std::int64_t& length : *variable.shape)
            length = std::max<std::int64_t>(length, -1);
    const VarId earlier = program.find(variable.name);
    if (earlier == kNoVar)
        return program.add(std::move(variable), block);
    std::vector<VarId>& declared = program.blocks[block].declared;
    if (std::ranges::find(declared, earlier) == declared.end())
        declared.push_back(earlier);
    return earlier;
}

Slot descSlot(Program& program, std::string name, std::span<const std::string> arguments) {
    // Paddle's stand-in for an unwanted gradient is kept only where it holds a position among real ones.
    constexpr std::string_view kUnwanted = "@EMPTY@";
    Slot slot{std::move(name)};
    if (std::ranges::count(arguments, kUnwanted) == std::ssize(arguments))
        return slot;
    for (const std::string& argument : arguments) {
        VarId id = program.find(argument);
        if (id == kNoVar) {
            id = program.add({.name = argument, .kind = argument == kUnwanted ? VarKind::Other : VarKind::Dense});
            program.blocks[0].declared.pop_back();
        }
        slot.variables.push_back(id);
    }
    return slot;
}

void completeDescOp(Program& program, Op& op) {
    if (const auto code = op.attributes.integer("op_role"))
        op.role = roleFromCode(*code);
    else if (op.type.ends_with("_grad"))
        op.role = OpRole::Backward;
    if (op.type == "feed")
        for (const VarId id : op.output("Out"))
            program.variable(id).feed = true;
}

void setCallStack(Op& op, std::span<const std::string_view> traceback) {
    std::vector<Frame> frames;
    for (const std::string_view line : traceback) {
        if (const auto frame = parseFrame(line))
            frames.push_back(*frame);
        else if (!frames.empty() && frames.back().code.empty())
            frames.back().code = trimmed(line);
    }
    if (frames.empty())
        return;
    // Paddle 1 lists the innermost frame first.
    if (!paddleRootOf(frames.front()).empty() && paddleRootOf(frames.back()).empty())
        std::ranges::reverse(frames);

    const std::string_view root = paddleRootOf(frames.back());
    std::erase_if(frames, [&](const Frame& frame) { return !isUsers(frame, root); });
    if (frames.empty())
        return;
    std::vector<std::string> compact;
    compact.reserve(frames.size());
    for (const Frame& frame : frames)
        compact.push_back(asUtf8(fmt::format("{}\n{}", frame.heading, frame.code)));
    op.source = {asUtf8(frames.back().file), frames.back().line};
    op.attributes.set("op_callstack", std::move(compact));
}

double widened(float value) {
    double wide = value;
    if (std::isfinite(value) && std::trunc(value) != value) {
        std::array<char, 32> digits{};
        std::from_chars(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr, wide);
    }
    return static_cast<float>(wide) == value ? wide : value;
}

AttributeValue listOf(std::span<const AttributeValue> items) {
    std::vector<std::int64_t> integers;
    std::vector<double> reals;
    for (const AttributeValue& item : items) {
        if (const auto* real = std::get_if<double>(&item)) {
            reals.push_back(*real);
        } else if (const auto* flag = std::get_if<bool>(&item); flag || std::holds_alternative<std::int64_t>(item)) {
            integers.push_back(flag != nullptr ? std::int64_t{*flag} : std::get<std::int64_t>(item));
            reals.push_back(static_cast<double>(integers.back()));
        }
    }
    if (reals.size() == items.size())
        return integers.size() == items.size() ? AttributeValue(integers) : AttributeValue(reals);
    std::vector<std::string> texts;
    for (const AttributeValue& item : items)
        texts.push_back(formatAttribute(item));
    return texts;
}

Result<ProcessMesh> meshFrom(Shape shape, std::span<const std::int64_t> ranks, std::vector<std::string> axisNames) {
    if (shape.size() > kMostAxes)
        return fail("a mesh has {} axes, and at most {} are possible", shape.size(), kMostAxes);
    for (const std::int64_t rank : ranks)
        if (rank < 0 || rank >= kMostRanks)
            return fail("a mesh lists rank {}, but ranks count from 0 to {}", rank, kMostRanks - 1);
    return ProcessMesh::make(std::move(shape), {ranks.begin(), ranks.end()}, std::move(axisNames));
}

Result<Layout> layoutFrom(const ProcessMesh& mesh, std::span<const std::int64_t> mapping) {
    if (mesh.empty())
        return Layout{};
    for (std::size_t axis = 0; axis < mapping.size(); ++axis) {
        if (mapping[axis] < -1 || mapping[axis] >= mesh.axisCount())
            return fail("tensor axis {} is split over mesh axis {}, which mesh {} does not have", axis, mapping[axis],
                        mesh.text());
        if (mapping[axis] >= 0 && std::ranges::count(mapping, mapping[axis]) > 1)
            return fail("two axes of one tensor are split over mesh axis {}", mapping[axis]);
    }
    return Layout::fromMapping(mesh, {mapping.begin(), mapping.end()});
}

Result<void> addPartial(Layout& layout, std::int64_t meshAxis, std::int64_t reduction) {
    // Numbers 5 and 6 are any and all, which on booleans are max and min.
    constexpr std::array kReductions = {ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min, ReduceOp::Prod,
                                        ReduceOp::Avg, ReduceOp::Max, ReduceOp::Min};
    if (layout.mesh.empty())
        return {};
    if (meshAxis < 0 || meshAxis >= layout.mesh.axisCount())
        return fail("a tensor is partial over mesh axis {}, which mesh {} does not have", meshAxis, layout.mesh.text());
    if (reduction < 0 || reduction >= std::ssize(kReductions))
        return fail("a tensor is partial by the unknown reduction {}", reduction);
    layout.placements[meshAxis] = Placement::partial(kReductions[reduction]);
    return {};
}

Result<void> validate(const Program& program) {
    const Location where{program.file};
    for (const Variable& variable : program.variables())
        SS_TRY(checkVariable(variable, where));
    NestingCheck nesting(program);
    for (int index = 0; index < std::ssize(program.blocks); ++index) {
        const Block& block = program.blocks[index];
        if (block.parent < -1 || block.parent >= index)
            return fail(where, "block {} has block {} as its parent, which does not come before it", index,
                        block.parent);
        if (block.forward < -1 || block.forward >= index)
            return fail(where, "block {} is the gradient of block {}, which does not come before it", index,
                        block.forward);
        SS_TRY(nesting.visit(index, 1));
    }
    return {};
}

} // namespace shardscope::formats
