#include "ps/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace shardscope::ps {
namespace {

/// One of Paddle's schedulers, whose arguments are the settings that start with a prefix.
class Scheduler {
public:
    Scheduler(const Config& config, std::string name, std::string prefix, double firstRate)
        : m_config(config), m_name(std::move(name)), m_prefix(std::move(prefix)), m_firstRate(firstRate) {}

    Result<double> rateAt(double step) const {
        if (has("rates")) {
            const std::vector<double>& rates = *SS_TRY(list("rates"));
            return rates[std::min(static_cast<std::size_t>(step), rates.size() - 1)];
        }
        if (m_name == "LinearWarmup")
            return warmUp(step);
        if (m_name == "PiecewiseDecay") {
            const std::vector<double>& values = *SS_TRY(list("values"));
            if (values.size() <= SS_TRY(list("boundaries"))->size())
                return fail(m_config.where, "PiecewiseDecay needs one more of 'values' than of 'boundaries'");
            return values[SS_TRY(passed("boundaries", step))];
        }
        if (m_name == "NoamDecay") {
            const double rise = step * std::pow(SS_TRY(positive("warmup_steps")), -1.5);
            const double scale = number("learning_rate", 1) / std::sqrt(SS_TRY(positive("d_model")));
            return scale * std::min(1 / std::sqrt(std::max(step, 1.0)), rise);
        }
        const double base = number("learning_rate", m_firstRate);
        if (m_name == "PolynomialDecay") {
            const double steps = SS_TRY(positive("decay_steps")), last = number("end_lr", 0.0001);
            const double cycles = number("cycle", 0) != 0 ? std::max(1.0, std::ceil(step / steps)) : 1;
            const double left = 1 - std::min(step / (steps * cycles), 1.0);
            return last + (base - last) * std::pow(left, SS_TRY(positive("power", 1)));
        }
        if (m_name == "CosineAnnealingDecay") {
            const double last = number("eta_min", 0);
            return last + (base - last) * (1 + std::cos(std::numbers::pi * step / SS_TRY(positive("T_max")))) / 2;
        }
        return base * SS_TRY(decay(step));
    }

private:
    Result<double> decay(double step) const {
        if (m_name == "ExponentialDecay")
            return std::pow(SS_TRY(positive("gamma")), step);
        if (m_name == "NaturalExpDecay")
            return std::exp(-SS_TRY(positive("gamma")) * step);
        if (m_name == "InverseTimeDecay")
            return 1 / (1 + SS_TRY(positive("gamma")) * step);
        if (m_name != "StepDecay" && m_name != "MultiStepDecay")
            return fail(m_config.where,
                        "the scheduler {} is not known by its arguments alone; list its rate for each step as 'rates', "
                        "or capture the script, which does",
                        m_name);
        const double drops = m_name == "StepDecay" ? std::floor(step / SS_TRY(positive("step_size")))
                                                   : static_cast<double>(SS_TRY(passed("milestones", step)));
        return std::pow(SS_TRY(positive("gamma", 0.1)), drops);
    }

    /// After the rise it follows `learning_rate`: a number, or a scheduler that starts only then.
    Result<double> warmUp(double step) const {
        const double steps = SS_TRY(positive("warmup_steps")), last = SS_TRY(positive("end_lr"));
        const std::string inner = m_prefix + "learning_rate.";
        const double later = has("learning_rate.class")
                                 ? SS_TRY(Scheduler(m_config, m_config.schedule.text(inner + "class"), inner, last)
                                              .rateAt(std::max(step - steps, 0.0)))
                                 : number("learning_rate", last);
        return step < steps ? std::lerp(number("start_lr", m_firstRate), last, step / steps) : later;
    }

    bool has(const char* key) const { return m_config.schedule.find(m_prefix + key) != nullptr; }
    double number(const char* key, double usual) const {
        return has(key) ? m_config.schedule.number(m_prefix + key) : usual;
    }

    Result<double> positive(const char* key, double usual = 0) const {
        if (number(key, usual) <= 0)
            return fail(m_config.where, "'lr_scheduler' needs a '{}' above 0 for {}", key, m_name);
        return number(key, usual);
    }

    /// Never an empty one.
    Result<const std::vector<double>*> list(const char* key) const {
        const Setting* given = m_config.schedule.find(m_prefix + key);
        const auto* numbers = given != nullptr ? std::get_if<std::vector<double>>(&given->value) : nullptr;
        if (numbers == nullptr || numbers->empty())
            return fail(m_config.where, "'lr_scheduler' needs a list '{}' for {}", key, m_name);
        return numbers;
    }

    Result<std::ptrdiff_t> passed(const char* key, double step) const {
        const std::vector<double>& boundaries = *SS_TRY(list(key));
        return std::ranges::count_if(boundaries, [step](double boundary) { return step >= boundary; });
    }

    const Config& m_config;
    std::string m_name;
    std::string m_prefix;
    double m_firstRate;
};

} // namespace

Result<double> scheduledRate(const Config& config, std::int64_t step, double firstRate) {
    if (config.scheduler.empty())
        return firstRate;
    return Scheduler(config, config.scheduler, "", firstRate)
        .rateAt(static_cast<double>(std::max<std::int64_t>(step, 0)));
}

} // namespace shardscope::ps
