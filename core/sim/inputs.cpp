#include "sim/inputs.h"

#include "base/random.h"
#include "base/text.h"
#include "base/units.h"
#include "tensor/pieces.h"

#include <algorithm>
#include <numeric>

namespace shardscope {
namespace {

constexpr std::int64_t kDefaultBatch = 8;
/// A multiple of 32, which image models that halve their input five times need.
constexpr std::int64_t kDefaultLength = 64;
constexpr std::int64_t kDefaultSequence = 4;
constexpr std::int64_t kSmallTensor = 4096;

/// Integers are 0 or 1, which any table and any set of classes has room for.
Tensor drawn(DType dtype, const Shape& shape, RandomKey key) {
    std::vector<double> elements(elementCount(shape));
    for (std::size_t i = 0; i < elements.size(); ++i)
        elements[i] = isFloating(dtype) ? key.normal(i) : static_cast<double>(key.bits(i) & 1);
    return Tensor::of(dtype, shape, std::move(elements));
}

bool fits(const Shape& given, const Shape& declared, std::size_t firstAxis) {
    for (std::size_t axis = firstAxis; axis < given.size() && given.size() == declared.size(); ++axis)
        if (declared[axis] >= 0 && declared[axis] != given[axis])
            return false;
    return given.size() == declared.size();
}

/// Arrays of feeds have a first axis for the step, unless they are just as the program declares.
bool hasStepAxis(const Tensor& given, const Variable& variable) {
    return !given.shape().empty() && !(variable.shape && variable.shape->size() == given.shape().size());
}

} // namespace

Result<JobInputs> JobInputs::make(const Job& job, std::span<const std::shared_ptr<const Executable>> mains) {
    JobInputs inputs(job);
    std::map<std::int32_t, Rank> firstRanks;
    for (Rank rank = 0; rank < std::ssize(mains); ++rank)
        firstRanks.try_emplace(mains[rank]->index, rank);
    for (const auto& [index, rank] : firstRanks)
        for (VarId id = 0; id < std::ssize(mains[rank]->isComputed); ++id)
            if (mains[rank]->isComputed[id])
                inputs.m_computed.insert(mains[rank]->program->variable(id).name);
    for (const auto& [index, rank] : firstRanks)
        inputs.findFeeds(*mains[rank]);
    inputs.settleSizes();
    for (const auto& [index, rank] : firstRanks)
        SS_TRY(inputs.check(*mains[rank], rank));
    return inputs;
}

/// Old programs, and Paddle's per-rank ones, do not mark their feeds. There a feed is what no op of any rank writes.
void JobInputs::findFeeds(const Executable& executable) {
    const Program& program = *executable.program;
    std::vector<bool> marked(program.variables().size());
    for (const Instruction& instruction : executable.blocks[0])
        if (instruction.control == Control::Feed)
            for (const VarId output : instruction.outputs)
                marked[output] = true;
    std::vector<VarId>& feeds = m_feeds[executable.index];
    for (VarId id = 0; id < std::ssize(marked); ++id) {
        const Variable& variable = program.variable(id);
        if (variable.persistable || variable.kind != VarKind::Dense || !(marked[id] || executable.isRead[id]))
            continue;
        const bool unwritten = !isComputed(variable.name) && variable.name.find('@') == std::string::npos;
        if (marked[id] || variable.feed || unwritten || m_job->feeds.contains(variable.name)) {
            feeds.push_back(id);
            m_feedVariables.push_back(&variable);
        }
    }
}

void JobInputs::assume(std::string key, std::string value, std::string text) {
    if (std::ranges::count(m_assumed, key, &Assumed::key) == 0)
        m_assumed.push_back({std::move(key), std::move(value), std::move(text)});
}

void JobInputs::settleSizes() {
    // The batch must divide evenly over every split of axis 0, and then into micro-batches.
    std::int64_t parts = microBatches();
    std::optional<std::int64_t> batch = m_job->assume.batchSize;
    std::set<std::int64_t> splits;
    for (const Variable* variable : m_feedVariables) {
        const Layout* layout = layoutOf(*variable);
        const std::int64_t split = layout == nullptr ? 1 : layout->wholeShape({1}).front();
        parts = std::lcm(parts, split * microBatches());
        if (split > 1 || (variable->shape && !variable->shape->empty() && variable->shape->front() != 1))
            splits.insert(split);
        const auto given = m_job->feeds.find(variable->name);
        if (!batch && given != m_job->feeds.end() && variable->shape && !variable->shape->empty() &&
            variable->shape->front() < 0 && given->second.shape().size() >= variable->shape->size())
            batch = given->second.shape()[hasStepAxis(given->second, *variable) ? 1 : 0];
    }
    m_splitsAgree = splits.size() < 2 || microBatches() == 1;
    m_batchSize = batch.value_or((kDefaultBatch + parts - 1) / parts * parts);

    std::vector<std::string> seeded;
    for (const Variable* variable : m_feedVariables) {
        if (const auto given = m_job->feeds.find(variable->name); given != m_job->feeds.end()) {
            if (hasStepAxis(given->second, *variable) && given->second.shape().front() < m_job->steps)
                assume("feeds", "repeated",
                       fmt::format("'{}' is given for {}, so its batches repeat.", variable->name,
                                   formatCount(given->second.shape().front(), "step")));
            continue;
        }
        if (std::ranges::count(seeded, variable->name) == 0)
            seeded.push_back(variable->name);
        if (!variable->shape || variable->shape->empty() || m_job->assume.shapes.contains(variable->name))
            continue;
        const Shape& shape = *variable->shape;
        if (!batch && shape.front() < 0)
            assume("assume.batch_size", std::to_string(m_batchSize),
                   fmt::format("'{}' has no batch size, so it is taken as {}.", variable->name, m_batchSize));
        const std::int64_t length = variable->lodLevel > 0 ? kDefaultSequence : kDefaultLength;
        if (!m_job->assume.length && (variable->lodLevel > 0 || std::count(shape.begin() + 1, shape.end(), -1) > 0))
            assume("assume.length", std::to_string(length),
                   fmt::format("'{}' has {} of unknown length, taken as {}.", variable->name,
                               variable->lodLevel > 0 ? "sequences" : "an axis", length));
    }
    if (!seeded.empty() && m_job->fidelity == Fidelity::Values)
        assume("feeds", "seeded",
               fmt::format("No values are given for {}, so they are drawn from the seed.", listInWords(seeded, 3)));
}

Result<void> JobInputs::check(const Executable& executable, Rank rank) const {
    const Program& program = *executable.program;
    for (const VarId id : feedsOf(executable)) {
        const Variable& variable = program.variable(id);
        const auto given = m_job->feeds.find(variable.name);
        if (given != m_job->feeds.end() && hasStepAxis(given->second, variable) && given->second.shape().front() == 0)
            return fail("the feed '{}' has no steps", variable.name);
        const Tensor local = localPiece(wholeFeed(variable, 0).withoutElements(), variable, rank);
        if (given != m_job->feeds.end() && variable.shape && !variable.shape->empty() &&
            !fits(local.shape(), *variable.shape, 1))
            return fail("the feed '{}' gives rank {} the shape {} in each step, but {} declares {}", variable.name,
                        rank, formatShape(local.shape()), program.file, formatShape(*variable.shape));
        if (!local.shape().empty() && local.shape().front() % microBatches() != 0 && variable.shape &&
            !fits(local.shape(), *variable.shape, 0))
            return fail("rank {}'s {} of '{}' cannot be cut into {} micro-batches", rank,
                        formatCount(local.shape().front(), "row"), variable.name, microBatches());
    }
    for (VarId id = 0; id < std::ssize(program.variables()); ++id) {
        const Variable& variable = program.variable(id);
        const auto given = m_job->parameters.find(variable.name);
        if (given == m_job->parameters.end() || !variable.persistable || !executable.isRead[id] || !variable.shape)
            continue;
        const Tensor local = localPiece(given->second.withoutElements(), variable, rank);
        if (!fits(local.shape(), *variable.shape, 0) && (local.count() != 1 || elementCount(*variable.shape) != 1))
            return fail("the parameter '{}' gives rank {} the shape {}, but {} declares {}", variable.name, rank,
                        formatShape(local.shape()), program.file, formatShape(*variable.shape));
    }
    return {};
}

const Layout* JobInputs::layoutOf(const Variable& variable) const {
    // PIR numbers its values anew in each program, so a number names nothing in the job.
    const auto found = m_job->layouts.find(variable.name);
    return found == m_job->layouts.end() || variable.name.starts_with('%') ? nullptr : &found->second;
}

/// A rank that reads a tensor of another mesh takes the piece at its position in its own mesh of that size.
Rank JobInputs::standIn(const Layout& layout, Rank rank) const {
    if (layout.mesh.contains(rank))
        return rank;
    for (const auto& [name, other] : m_job->layouts)
        if (other.mesh.ranks().size() == layout.mesh.ranks().size() && other.mesh.contains(rank))
            return layout.mesh.ranks()[*other.mesh.positionOf(rank)];
    return layout.mesh.ranks().front();
}

Tensor JobInputs::localPiece(const Tensor& whole, const Variable& variable, Rank rank) const {
    const Layout* layout = layoutOf(variable);
    const Tensor piece = layout == nullptr ? whole : distribute(whole, *layout, standIn(*layout, rank));
    return variable.dtype == DType::Unknown ? piece : piece.cast(variable.dtype);
}

bool JobInputs::keepsElements(DType dtype, const Shape& shape) const {
    const std::int64_t count = elementCount(shape);
    return count >= 0 && (m_job->fidelity == Fidelity::Values || count <= (isInteger(dtype) ? kSmallTensor : 1));
}

Shape JobInputs::wholeFeedShape(const Variable& variable) const {
    if (const auto assumed = m_job->assume.shapes.find(variable.name); assumed != m_job->assume.shapes.end())
        return assumed->second;
    const Layout* layout = layoutOf(variable);
    Shape shape = layout == nullptr ? *variable.shape : layout->wholeShape(*variable.shape);
    const std::int64_t rows = variable.lodLevel > 0 ? m_job->assume.length.value_or(kDefaultSequence) : 1;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (axis == 0)
            shape[0] = shape[0] < 0 ? m_batchSize * rows : shape[0] * microBatches();
        else if (shape[axis] < 0)
            shape[axis] = m_job->assume.length.value_or(kDefaultLength);
    }
    return shape;
}

Tensor JobInputs::wholeFeed(const Variable& variable, int step) const {
    if (const auto found = m_job->feeds.find(variable.name); found != m_job->feeds.end()) {
        Tensor given = found->second;
        if (hasStepAxis(given, variable)) {
            const std::int64_t index = step % given.shape().front();
            given = slice(given, 0, {index, index + 1}).reshaped({given.shape().begin() + 1, given.shape().end()});
        }
        return keepsElements(given.dtype(), given.shape()) ? given : given.withoutElements();
    }
    if (!variable.shape && !m_job->assume.shapes.contains(variable.name))
        return Tensor::unsized(variable.dtype);
    const Shape shape = wholeFeedShape(variable);
    // In Shapes a drawn number would settle conditions by chance; unknown is the honest answer.
    if (m_job->fidelity == Fidelity::Shapes || !keepsElements(variable.dtype, shape))
        return Tensor::shapeOnly(variable.dtype, shape);
    return drawn(variable.dtype, shape, RandomKey(m_job->seed).with(variable.name).with(step));
}

Tensor JobInputs::feed(const Variable& variable, Rank rank, int step, int microBatch) const {
    Tensor whole = wholeFeed(variable, step);
    // Paddle cuts each rank's piece into micro-batches. Feeds that are split in different ways would then pair the
    // wrong rows, so there the whole batch is cut first.
    const bool cutsFirst = !m_splitsAgree && whole.sized() && !whole.shape().empty() && whole.shape().front() > 1;
    if (const std::int64_t rows = cutsFirst ? whole.shape().front() / microBatches() : 0; rows > 0)
        whole = slice(whole, 0, {microBatch * rows, (microBatch + 1) * rows});
    Tensor piece = localPiece(whole, variable, rank);
    if (piece.shape().empty() || !piece.sized())
        return piece;
    // A feed that is already as large as one micro-batch declares, such as a mask, has no batch axis to cut.
    if (!cutsFirst && !(variable.shape && piece.shape() == *variable.shape)) {
        const std::int64_t rows = piece.shape().front() / microBatches();
        piece = slice(piece, 0, {microBatch * rows, (microBatch + 1) * rows});
    }
    if (variable.lodLevel <= 0)
        return piece;

    const bool given = m_job->feeds.contains(variable.name);
    const std::int64_t length = std::max<std::int64_t>(1, m_job->assume.length.value_or(given ? 1 : kDefaultSequence));
    Lod lod(std::min(variable.lodLevel, 8));
    for (std::int64_t start = 0; start < piece.shape().front(); start += length)
        lod.back().push_back(start);
    lod.back().push_back(piece.shape().front());
    for (std::size_t level = 0; level + 1 < lod.size(); ++level) {
        lod[level].resize(lod.back().size());
        std::iota(lod[level].begin(), lod[level].end(), 0);
    }
    return piece.withLod(std::move(lod));
}

std::optional<Tensor> JobInputs::parameter(const Variable& variable, Rank rank) const {
    const auto found = m_job->parameters.find(variable.name);
    if (found == m_job->parameters.end())
        return std::nullopt;
    const Tensor& whole = found->second;
    return localPiece(keepsElements(whole.dtype(), whole.shape()) ? whole : whole.withoutElements(), variable, rank);
}

Tensor JobInputs::supplied(const Tensor& given, const Variable& variable, Rank rank, int step) const {
    Tensor whole = keepsElements(given.dtype(), given.shape()) ? given : given.withoutElements();
    if (const Shape shape = whole.shape();
        variable.shape && shape.size() == variable.shape->size() + 1 && shape[0] > 0) {
        const std::int64_t row = (m_job->firstStep + step) % shape[0];
        whole = slice(whole, 0, {row, row + 1}).reshaped({shape.begin() + 1, shape.end()});
    }
    return localPiece(variable.dtype == DType::Unknown ? whole : whole.cast(variable.dtype), variable, rank);
}

Tensor JobInputs::drawnParameter(const Variable& variable, Rank rank) const {
    const Layout* layout = layoutOf(variable);
    const Shape whole = layout == nullptr ? *variable.shape : layout->wholeShape(*variable.shape);
    if (m_job->fidelity == Fidelity::Shapes || elementCount(whole) < 0)
        return Tensor::shapeOnly(variable.dtype, *variable.shape);
    return localPiece(drawn(variable.dtype, whole, RandomKey(m_job->seed).with(variable.name)), variable, rank);
}

std::optional<PieceOfWhole> JobInputs::pieceOf(const Variable& variable, const Shape& local, Rank rank) const {
    const Layout* layout = variable.layout && variable.layout->mesh.contains(rank) && m_job->ranks.size() > 1
                               ? &*variable.layout
                               : layoutOf(variable);
    if (layout == nullptr || layout->isReplicated())
        return std::nullopt;
    Shape whole = layout->wholeShape(local);
    Region region = layout->regionOf(whole, standIn(*layout, rank));
    return PieceOfWhole{std::move(whole), std::move(region)};
}

} // namespace shardscope
