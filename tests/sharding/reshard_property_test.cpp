#include "base/random.h"
#include "sharding/reshard_schedule.h"
#include "tensor/pieces.h"
#include "tests/sharding/moves.h"

#include <numeric>

namespace shardscope {
namespace {

using test::must;

class RandomMoves {
public:
    struct Options {
        bool partial = false;
        /// Lengths that every mesh divides, and one mesh axis at most on a tensor axis.
        bool tidy = false;
    };

    RandomMoves(std::uint64_t seed, Options options) : m_key(seed), m_options(options) {}

    ReshardRequest next() {
        ReshardRequest request{.dtype = DType::Float64};
        for (int axes = m_options.tidy ? 1 + below(2) : below(4); axes > 0; --axes)
            request.shape.push_back(m_options.tidy ? 6 * (1 + below(2)) : below(12) == 0 ? 0 : 1 + below(8));
        m_op = std::array{ReduceOp::Sum, ReduceOp::Sum, ReduceOp::Max, ReduceOp::Avg, ReduceOp::Prod}[below(5)];
        request.from = layout(mesh(), request.shape.size());
        request.to = layout(below(2) == 0 ? request.from.mesh : mesh(), request.shape.size());
        request.hostOf = [perHost = 1 + below(4)](Rank rank) { return rank / perHost; };
        return request;
    }

private:
    int below(std::size_t count) { return static_cast<int>(m_key.bits(m_drawn++) % count); }

    ProcessMesh mesh() {
        Shape shape;
        for (int axes = 1 + below(3); axes > 0 && elementCount(shape) < 6; --axes)
            shape.push_back(1 + below(3));
        std::vector<Rank> ranks(elementCount(shape));
        std::iota(ranks.begin(), ranks.end(), std::array{0, 0, 2, 20}[below(4)]);
        if (below(3) == 0)
            for (std::size_t i = 1; i < ranks.size(); ++i)
                std::swap(ranks[i], ranks[below(i + 1)]);
        return must(ProcessMesh::make(shape, ranks));
    }

    Layout layout(const ProcessMesh& mesh, std::size_t tensorAxes) {
        Layout result = Layout::replicated(mesh);
        for (Placement& placement : result.placements) {
            const int kind = below(4);
            const Placement shard = Placement::shard(below(std::max<std::size_t>(tensorAxes, 1)));
            if (kind == 0 && m_options.partial)
                placement = Placement::partial(m_op);
            else if (kind > 1 && tensorAxes > 0 &&
                     (!m_options.tidy || std::ranges::count(result.placements, shard) == 0))
                placement = shard;
        }
        return result;
    }

    RandomKey m_key;
    Options m_options;
    std::uint64_t m_drawn = 0;
    ReduceOp m_op = ReduceOp::Sum;
};

/// Every element of every term differs, so that a misplaced or lost one shows.
Tensor termOf(const ReshardRequest& request, Rank rank) {
    const Shape coordinates = request.from.mesh.coordinatesOf(rank);
    RandomKey key(1);
    for (std::size_t axis = 0; axis < coordinates.size(); ++axis)
        if (request.from.placements[axis].isPartial())
            key = key.with(coordinates[axis]);
    std::vector<double> values(elementCount(request.shape));
    for (std::size_t i = 0; i < values.size(); ++i)
        values[i] = 1 + key.uniform(i);
    return Tensor::of(DType::Float64, request.shape, std::move(values));
}

/// Runs the plan on real tensors, and compares each replica of the result with the source put together.
bool deliversValues(const ReshardPlan& plan) {
    const ReshardRequest& request = plan.request;
    std::map<Rank, Tensor> pieces;
    for (const Rank rank : request.from.mesh.ranks())
        pieces[rank] = slice(termOf(request, rank), request.from.regionOf(request.shape, rank));
    const Tensor whole = must(assemble(request.from, [&](Rank rank) { return pieces.at(rank); }));
    const auto results = executeReshard(plan, pieces);
    if (!results)
        return false;
    for (const Rank rank : request.to.mesh.ranks()) {
        const Shape own = request.to.mesh.coordinatesOf(rank);
        const auto pieceOf = [&](Rank first) {
            Shape place = request.to.mesh.coordinatesOf(first);
            for (std::size_t axis = 0; axis < place.size(); ++axis)
                if (request.to.placements[axis].isReplicate())
                    place[axis] = own[axis];
            const auto found = results->find(request.to.mesh.rankAt(place));
            return found == results->end() ? std::nullopt : std::optional(found->second);
        };
        const Result<Tensor> got = assemble(request.to, pieceOf);
        if (!got || got->shape() != whole.shape() ||
            pieceOf(rank)->shape() != shapeOf(request.to.regionOf(request.shape, rank)))
            return false;
        for (std::int64_t i = 0; i < whole.count(); ++i)
            if (std::abs(got->at(i) - whole.at(i)) > 1e-9 * whole.at(i))
                return false;
    }
    return true;
}

Bytes bytesIn(const std::optional<Region>& region) {
    return region ? elementCount(shapeOf(*region)) * sizeOf(DType::Float64) : 0;
}

std::string textOf(const ReshardRequest& request) {
    return fmt::format("{} {} from {} to {}", request.planner, formatShape(request.shape), request.from.text(),
                       request.to.text());
}

} // namespace

class ReshardPropertyTest : public QObject {
    Q_OBJECT

private slots:
    void cheapestReceivesExactlyWhatIsLacking() {
        RandomMoves moves(1, {});
        for (int round = 0; round < 400; ++round) {
            const ReshardRequest request = moves.next();
            const ReshardPlan plan = must(planReshard(request));
            const std::string text = textOf(request);
            QVERIFY2(deliversValues(plan) && checkDelivery(plan).delivers(), text.c_str());
            for (const auto& [rank, received] : receivedBytes(plan)) {
                Bytes lacking = 0;
                if (request.to.mesh.contains(rank)) {
                    const Region wanted = request.to.regionOf(request.shape, rank);
                    lacking = bytesIn(wanted);
                    if (request.from.mesh.contains(rank))
                        lacking -= bytesIn(intersect(wanted, request.from.regionOf(request.shape, rank)));
                }
                QVERIFY2(received == lacking, text.c_str());
            }
        }
    }

    void cheapestLeavesAHostOnlyForWhatIsNotOnIt() {
        RandomMoves moves(2, {});
        for (int round = 0; round < 400; ++round) {
            const ReshardRequest request = moves.next();
            const ReshardPlan plan = must(planReshard(request));
            for (const auto& [rank, own] : plan.ranks) {
                for (const ReshardStep& step : own.steps) {
                    QVERIFY(std::ranges::is_sorted(step.group));
                    for (const Arrival& arrival : arrivalsOf(plan, rank, step)) {
                        const int host = request.hostOf(rank);
                        const auto isNearer = [&](Rank holder) {
                            return request.hostOf(holder) == host &&
                                   intersect(request.from.regionOf(request.shape, holder), arrival.region);
                        };
                        QVERIFY2(request.hostOf(arrival.from) == host ||
                                     std::ranges::none_of(request.from.mesh.ranks(), isNearer),
                                 textOf(request).c_str());
                    }
                }
            }
        }
    }

    void cheapestDeliversPartials() {
        RandomMoves moves(3, {.partial = true});
        for (int round = 0; round < 400; ++round) {
            const ReshardPlan plan = must(planReshard(moves.next()));
            QVERIFY2(deliversValues(plan) && checkDelivery(plan).delivers(), textOf(plan.request).c_str());
        }
    }

    void paddlePlansAreRightOrSayWhyNot_data() {
        QTest::addColumn<QString>("planner");
        for (const char* planner : {"paddle2", "paddle2.4", "paddle3"})
            QTest::newRow(planner) << planner;
    }

    void paddlePlansAreRightOrSayWhyNot() {
        QFETCH(QString, planner);
        RandomMoves moves(4, {.partial = planner == "paddle3", .tidy = true});
        int wrong = 0;
        for (int round = 0; round < 200; ++round) {
            ReshardRequest request = moves.next();
            request.planner = planner.toStdString();
            const std::string text = textOf(request);
            const ReshardPlan plan = must(planReshard(request));
            const bool delivers = checkDelivery(plan).delivers();
            wrong += delivers ? 0 : 1;
            QVERIFY2(delivers ? deliversValues(plan) : firstError(plan.findings) != nullptr, text.c_str());
            QVERIFY2(delivers || request.to.hasPartial() || !deliversValues(plan), text.c_str());

            request.corrected = true;
            const ReshardPlan corrected = must(planReshard(request));
            QVERIFY2(deliversValues(corrected) && !firstError(corrected.findings) && !corrected.refused, text.c_str());
            request.planner = "cheapest";
            QVERIFY2(!delivers || totalReceivedBytes(must(planReshard(request))) <= totalReceivedBytes(plan),
                     text.c_str());
        }
        QVERIFY(wrong > 0);
    }

    void unevenMovesNeverPassUnremarkedInPaddle() {
        RandomMoves moves(5, {});
        for (int round = 0; round < 300; ++round) {
            ReshardRequest request = moves.next();
            request.planner = reshardPlanners()[round % 3];
            if (const Result<ReshardPlan> plan = planReshard(request))
                QVERIFY2(checkDelivery(*plan).delivers() || firstError(plan->findings), textOf(request).c_str());
        }
    }
};

SHARDSCOPE_TEST(ReshardPropertyTest)

} // namespace shardscope

#include "reshard_property_test.moc"
