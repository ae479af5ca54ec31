// Which stage runs each op of a heter job. A gradient op belongs to the stage of its forward op. Paddle only looks at
// the order of devices, so its answer is worked out too: it is kept where it is right, and reported where it is not.

#include "heter/splitting.h"

#include "base/text.h"
#include "base/units.h"
#include "heter/placement.h"

#include <algorithm>
#include <numeric>

namespace shardscope::heter {
namespace {

using Order = std::vector<std::size_t>;

bool hasGradientType(const Op& op) {
    return op.type.find("_grad") != std::string::npos;
}

bool isRemoteGradient(const Op& op) {
    return (op.type == "lookup_table_grad" || op.type == "lookup_table_v2_grad") &&
           op.attributes.flag("remote_prefetch").value_or(false);
}

class Seating {
public:
    explicit Seating(Splitting& splitting)
        : m_splitting(splitting), m_program(splitting.program), m_ops(splitting.ops), m_seats(splitting.seats),
          m_stages(splitting.split.stages), m_fixed(m_ops.size(), true) {
        m_seats.resize(m_ops.size());
    }

    Result<void> run() {
        seatForward();
        seatBackward();
        SS_TRY(check());
        const std::string fault = adoptPaddles();
        if (!fault.empty())
            m_splitting.planning.warn("paddle_missplit", fault,
                                      "This plan keeps each gradient op with its forward op. On Paddle, move the cut.",
                                      m_faultPlace);
        Texts devices;
        for (const Stage& stage : m_stages)
            devices.push_back(stage.device);
        auto& steps = m_splitting.split.steps;
        steps.push_back({"move sums",
                         fmt::format("Paddle moves {} up to the op that writes the last part.",
                                     formatCount(std::ssize(m_moved), "gradient sum")),
                         m_moved});
        steps.push_back({"runs",
                         fmt::format("The ops form {} on one device each.", formatCount(std::ssize(m_runs), "run")),
                         m_runDecisions});
        steps.push_back({"pair",
                         fmt::format("{} into the stages {}.",
                                     fault.empty() ? "The runs pair up" : "Gradient ops follow their forward ops",
                                     join(devices, ", ")),
                         pairDecisions()});
        return {};
    }

private:
    int stageCount() const { return static_cast<int>(m_stages.size()); }

    static Decision about(const Op& op, std::string where, std::string verdict, std::string reason, int stage = -1) {
        return {std::move(where), Splitting::describe(op), std::move(verdict), std::move(reason), stage, op.origin};
    }

    std::vector<Decision> pairDecisions() const {
        std::vector<Decision> decisions;
        for (std::size_t index = 0; index < m_ops.size(); ++index) {
            const Op& op = m_ops[index];
            const Seat seat = m_seats[index];
            const std::string& device = m_stages[seat.stage].device;
            const char* reason = op.role == OpRole::Forward ? "It is in this run of forward ops."
                                 : !seat.backward           ? "It seeds the loss's gradient, which counts as forward."
                                 : hasGradientType(op)      ? "Its forward op is in this stage."
                                                            : "What it reads is complete in this stage.";
            decisions.push_back(about(op, describe(seat), device, reason, seat.stage));
        }
        return decisions;
    }

    void noteRuns() {
        for (std::size_t number = 0; number < m_runs.size(); ++number) {
            const Order& run = m_runs[number];
            const std::string where = fmt::format("run {}", number);
            if (run.empty()) {
                m_runDecisions.push_back({where, "the sends", "cpu", "They end the program, on the CPU."});
                continue;
            }
            const Op& first = m_ops[run.front()];
            const std::string label = first.attributes.string("op_device").value_or("");
            m_runDecisions.push_back(
                about(first, where, deviceOf(first),
                      fmt::format("It has {}, and starts a run of {} that ends with {}.",
                                  label.empty() ? "no op_device" : fmt::format("the op_device '{}'", label),
                                  formatCount(std::ssize(run), "op"), Splitting::describe(m_ops[run.back()]))));
        }
    }

    void seatForward() {
        for (std::size_t index = 0; index < m_ops.size(); ++index) {
            const Op& op = m_ops[index];
            if (isBackward(op))
                continue;
            if (m_stages.empty() || (op.role == OpRole::Forward && m_stages.back().device != deviceOf(op))) {
                m_stages.push_back({.device = deviceOf(op)});
                m_firstOps.push_back(index);
            }
            m_seats[index] = {stageCount() - 1, false};
            if (op.role == OpRole::Forward)
                for (const std::string& name : writesOf(m_program, op))
                    m_producers[name].push_back(stageCount() - 1);
        }
    }

    /// The last stage up to `latest`, on the op's device, that made a value whose gradient the op reads.
    std::optional<int> forwardStage(const Op& op, int latest) const {
        std::optional<int> found;
        for (const std::string& name : readsOf(m_program, op))
            if (const auto made = m_producers.find(forwardName(name)); isGradient(name) && made != m_producers.end())
                for (const int stage : made->second)
                    if (stage <= latest && m_stages[stage].device == deviceOf(op))
                        found = std::max(found.value_or(0), stage);
        return found;
    }

    /// Backward halves run from the last stage to the first, so no op may sit in a later stage than one it must follow.
    void seatBackward() {
        std::map<std::string, int> written, touched;
        for (std::size_t index = 0; index < m_ops.size(); ++index) {
            const Op& op = m_ops[index];
            if (!isBackward(op))
                continue;
            const Texts reads = readsOf(m_program, op), writes = writesOf(m_program, op);
            int latest = stageCount() - 1;
            for (const std::string& name : reads)
                if (const auto found = written.find(name); found != written.end())
                    latest = std::min(latest, found->second);
            for (const std::string& name : writes)
                if (const auto found = touched.find(name); found != touched.end())
                    latest = std::min(latest, found->second);
            const std::optional<int> own = op.type == "sum" ? std::nullopt : forwardStage(op, latest);
            // An op that follows no gradient, such as a fill with zeros, stays with the forward value that it reads.
            if (!own && std::ranges::none_of(reads, [&](const std::string& name) { return written.contains(name); }))
                for (const std::string& name : reads)
                    if (const auto made = m_producers.find(name); made != m_producers.end())
                        latest = std::min(latest, made->second.back());
            const int stage = own.value_or(latest);
            m_fixed[index] = own.has_value();
            m_seats[index] = {stage, true};
            for (const std::string& name : writes)
                written[name] = touched[name] = stage;
            for (const std::string& name : reads) {
                int& earliest = touched.emplace(name, stage).first->second;
                earliest = std::min(earliest, stage);
            }
        }
    }

    Result<void> check() {
        ps::Planning& planning = m_splitting.planning;
        const ps::Config& config = planning.request.config;
        if (m_stages.empty())
            return fail(Location{m_program.file}, "the program has no forward ops to split");
        if (const Op& first = m_ops[m_firstOps.front()]; m_stages.front().device != "cpu")
            return planning.refuse("first_stage_not_cpu",
                                   fmt::format("The trainers are CPUs, but the program starts with {} on the {}.",
                                               Splitting::describe(first), m_stages.front().device),
                                   "Put the first ops under device_guard('cpu').", m_splitting.placeOf(first));
        std::vector<Texts> forward(m_stages.size());
        std::vector<std::vector<std::int64_t>> indices(m_stages.size());
        std::vector<bool> paired(m_stages.size());
        for (std::size_t index = 0; index < m_ops.size(); ++index) {
            if (m_seats[index].backward) {
                paired[m_seats[index].stage] = true;
                continue;
            }
            forward[m_seats[index].stage].push_back(Splitting::describe(m_ops[index]));
            indices[m_seats[index].stage].push_back(m_ops[index].origin.index);
        }
        // The first stage always has a backward half, since the sends are in it.
        for (int stage = 1; stage < stageCount(); ++stage)
            if (!paired[stage])
                return planning.refuse("unpaired_stage",
                                       fmt::format("Stage {}, with {} on the {}, has no gradient ops to pair with.",
                                                   stage, listInWords(forward[stage], 4), m_stages[stage].device),
                                       "Put these ops on the device of the stage before or after.",
                                       m_splitting.placeOf(m_ops[m_firstOps[stage]]), {{"ops", indices[stage]}});
        std::vector<std::int64_t> firsts;
        Texts openers;
        for (int stage = 1; stage < stageCount(); ++stage) {
            const Op& op = m_ops[m_firstOps[stage]];
            firsts.push_back(op.origin.index);
            openers.push_back(Splitting::describe(op));
        }
        if (m_stages.size() != config.heterWorkers.size() + 1)
            return planning.refuse(
                "stage_count",
                fmt::format("The ops' devices make {} after the first{}, but 'workers' has {}.",
                            formatCount(stageCount() - 1, "stage"),
                            openers.empty() ? "" : ", from " + listInWords(openers, 4),
                            formatCount(std::ssize(config.heterWorkers), "number")),
                "Give a number for each stage after the first. Only 'gpu' and 'xpu', with no index, leave the CPU.",
                {.op = firsts.empty() ? OpRef{} : m_ops[m_firstOps[1]].origin, .source = config.where},
                {{"ops", firsts}});
        if (forward.front().size() == 1)
            planning.warn("paddle_raises", "Paddle raises on a first stage of one op, since it never closes that run.",
                          "Put a second op in the first stage.", m_splitting.placeOf(m_ops[m_firstOps.front()]));
        return {};
    }

    bool feeds(const Op& op, const std::string& variable) const {
        return std::ranges::any_of(writesOf(m_program, op), [&](const std::string& name) {
            return isGradient(name) && forwardName(name) == variable;
        });
    }

    bool isStraySum(std::size_t index, const std::string& variable) const {
        const Op& before = m_ops[index - 1];
        return !hasGradientType(before) || (before.type == "elementwise_mul_grad" && !feeds(before, variable)) ||
               (isRemoteGradient(before) &&
                (ps::inputName(m_program, before, "W") != variable || deviceOf(before) != deviceOf(m_ops[index])));
    }

    /// Paddle's order of ops. It moves a sum only to an `elementwise_mul_grad` or a remote lookup's gradient.
    Order moveSums() {
        std::map<std::string, std::size_t> waiting;
        std::vector<Order> after(m_ops.size());
        std::vector<bool> moved(m_ops.size());
        for (std::size_t index = m_ops.size(); index-- > 0;) {
            const Op& op = m_ops[index];
            for (const std::string& name : writesOf(m_program, op)) {
                const std::string variable = forwardName(name);
                if (op.type == "sum" && name.ends_with("@GRAD") && index > 0 && isStraySum(index, variable))
                    waiting[variable] = index;
                const auto sum = waiting.find(variable);
                if (sum == waiting.end() || (op.type != "elementwise_mul_grad" && !isRemoteGradient(op)))
                    continue;
                after[index].push_back(sum->second);
                moved[sum->second] = true;
                m_moved.push_back(about(m_ops[sum->second], "", "moved",
                                        fmt::format("It now follows {}, which writes the last part of '{}@GRAD'.",
                                                    Splitting::describe(op), variable)));
                waiting.erase(sum);
            }
        }
        Order order;
        for (std::size_t index = 0; index < m_ops.size(); ++index) {
            if (!moved[index])
                order.push_back(index);
            order.insert(order.end(), after[index].begin(), after[index].end());
        }
        return order;
    }

    /// For each op, the ops whose results it reads when they run in this order.
    std::vector<Order> sourcesIn(const Order& order) const {
        std::vector<Order> sources(m_ops.size());
        std::map<std::string, std::size_t> writers;
        for (const std::size_t index : order) {
            for (const std::string& name : readsOf(m_program, m_ops[index]))
                if (const auto writer = writers.find(name); writer != writers.end())
                    sources[index].push_back(writer->second);
            for (const std::string& name : writesOf(m_program, m_ops[index]))
                writers[name] = index;
        }
        return sources;
    }

    std::string blame(std::size_t index, std::string_view what) {
        m_faultPlace = m_splitting.placeOf(m_ops[index]);
        return fmt::format("Paddle would {}", fmt::format(fmt::runtime(what), Splitting::describe(m_ops[index])));
    }

    /// Takes over Paddle's seats and order if they are right. Else it says what is wrong with them.
    std::string adoptPaddles() {
        Order order = moveSums();
        std::string device;
        for (const std::size_t index : order) {
            if (deviceOf(m_ops[index]) != device)
                m_runs.emplace_back();
            device = deviceOf(m_ops[index]);
            m_runs.back().push_back(index);
        }
        // The sends end the program, on the CPU.
        if (device != "cpu")
            m_runs.emplace_back();
        noteRuns();
        const int runs = static_cast<int>(m_runs.size()), last = stageCount() - 1;
        if (runs != 2 * last + 1) {
            const auto stray = std::ranges::find_if(m_runs, [&](const Order& run) {
                return std::ranges::none_of(run, [&](std::size_t index) { return m_fixed[index]; }) && !run.empty();
            });
            const std::string count =
                fmt::format("find {} runs of ops where {} stages need {}, and so {}", runs, last + 1, 2 * last + 1,
                            runs % 2 == 0 ? "raise" : "pair them wrongly");
            return stray == m_runs.end() ? "Paddle would " + count + "."
                                         : blame(stray->front(), count + ": {} starts a run of its own.");
        }
        std::vector<Seat> seats(m_ops.size());
        for (int run = 0; run < runs; ++run)
            for (const std::size_t index : m_runs[run])
                seats[index] = {std::min(run, 2 * last - run),
                                run > last ||
                                    (run == last && (m_ops[index].type == "sum" || hasGradientType(m_ops[index])))};
        for (const std::size_t index : order)
            if (m_fixed[index] && seats[index] != m_seats[index])
                return blame(index, seats[index].stage == m_seats[index].stage
                                        ? "put {} in the wrong half of its stage, and run it out of turn."
                                        : "put {} in another stage than its forward op.");
        std::ranges::stable_sort(order, {}, [&](std::size_t index) {
            return seats[index].backward ? 2 * last + 1 - seats[index].stage : seats[index].stage;
        });
        Order original(m_ops.size());
        std::iota(original.begin(), original.end(), std::size_t{0});
        const std::vector<Order> meant = sourcesIn(original), got = sourcesIn(order);
        for (const std::size_t index : order)
            if (meant[index] != got[index])
                return blame(index, "run {} before its inputs are ready.");
        std::vector<Op> ordered;
        for (std::size_t place = 0; place < order.size(); ++place) {
            ordered.push_back(std::move(m_ops[order[place]]));
            m_seats[place] = seats[order[place]];
        }
        m_ops = std::move(ordered);
        return "";
    }

    Splitting& m_splitting;
    const Program& m_program;
    std::vector<Op>& m_ops;
    std::vector<Seat>& m_seats;
    std::vector<Stage>& m_stages;
    /// The op has only one right seat. A sum, for one, may sit anywhere between its parts and its readers.
    std::vector<bool> m_fixed;
    Order m_firstOps;
    std::map<std::string, std::vector<int>> m_producers;
    std::vector<Order> m_runs;
    std::vector<Decision> m_moved;
    std::vector<Decision> m_runDecisions;
    Place m_faultPlace;
};

} // namespace

Result<void> seatOps(Splitting& splitting) {
    return Seating(splitting).run();
}

} // namespace shardscope::heter
