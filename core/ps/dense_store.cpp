#include "ps/dense_store.h"

#include "base/text.h"

#include <algorithm>
#include <cmath>

namespace shardscope::ps {

DenseStore::DenseStore(const Table& table, int server, int servers, bool corrected)
    : m_table(&table), m_corrected(corrected), m_first(static_cast<std::size_t>(server * (table.height / servers + 1))),
      m_weights(denseSlice(table.height, server, servers)), m_power1(constant("Beta1Pow")),
      m_power2(constant("Beta2Pow")) {
    if (table.optimizer.name.starts_with("adam")) {
        m_moment.assign(m_weights.size(), constant("Moment1"));
        m_squares.assign(m_weights.size(), constant("Moment2"));
    }
    if (table.optimizer.name == "adam_d2sum")
        m_counts.resize(m_weights.size());
}

float DenseStore::constant(std::string_view name) const {
    const auto found = std::ranges::find(m_table->optimizer.arrays, name, &OptimizerArray::name);
    if (found == m_table->optimizer.arrays.end() || found->initializer.empty())
        return 0;
    return static_cast<float>(parseReal(split(found->initializer, '&').back()).value_or(0));
}

float DenseStore::attribute(std::string_view name, float paddles) const {
    for (const auto& [key, value] : m_table->optimizer.attributes)
        if (m_corrected && key == name)
            return static_cast<float>(value);
    return paddles;
}

std::shared_ptr<const Rows> DenseStore::weights() {
    if (!m_published)
        m_published = std::make_shared<const Rows>(Rows{.values = m_weights});
    return m_published;
}

void DenseStore::changed() {
    m_published = nullptr;
    ++m_changes;
}

Floats DenseStore::scalars() const {
    Floats values;
    for (const OptimizerArray& array : m_table->optimizer.arrays)
        if (!array.perWeight)
            values.push_back(array.name == "Beta1Pow"   ? m_power1
                             : array.name == "Beta2Pow" ? m_power2
                                                        : constant(array.name));
    return values;
}

void DenseStore::setPowers(float first, float second) {
    m_power1 = first;
    m_power2 = second;
}

void DenseStore::scaleRate(std::size_t first, std::size_t end, float factor) {
    m_rates.resize(m_weights.size(), 1);
    for (std::size_t i = std::max(first, m_first); i < std::min(end, m_first + m_weights.size()); ++i)
        m_rates[i - m_first] = factor;
}

Rows DenseStore::snapshot() const {
    Rows rows{.width = denseFields(*m_table).size()};
    rows.values.resize(m_weights.size() * rows.width);
    const Floats* arrays[] = {&m_weights, &m_moment, &m_squares, &m_counts};
    for (std::size_t field = 0; field < rows.width; ++field)
        for (std::size_t i = 0; i < m_weights.size(); ++i)
            rows.values[i * rows.width + field] = (*arrays[field])[i];
    return rows;
}

void DenseStore::set(Floats weights) {
    m_weights = std::move(weights);
    changed();
}

Bytes DenseStore::bytes() const {
    return 4 * (std::ssize(m_weights) + std::ssize(m_moment) + std::ssize(m_squares) + std::ssize(m_counts));
}

void DenseStore::push(std::span<const float> gradient, float rate) {
    if (!m_table->sync)
        return step(gradient, rate);
    m_sum.resize(gradient.size());
    std::ranges::transform(m_sum, gradient, m_sum.begin(), std::plus());
    ++m_summed;
}

void DenseStore::release(float rate) {
    if (m_summed == 0)
        return;
    for (float& value : m_sum)
        value /= static_cast<float>(m_summed);
    step(m_sum, rate);
    m_sum.clear();
    m_summed = 0;
}

/// In Paddle each of a server's ten chunks advances the one pair of powers before it uses them. There they race;
/// here they go in order. As designed, the powers advance once, after the step.
void DenseStore::stepAdam(std::span<const float> gradient, float rate) {
    const float beta1 = attribute("beta1", 0.9F), beta2 = attribute("beta2", 0.999F);
    const float epsilon = attribute("epsilon", 1e-8F);
    const std::size_t size = m_weights.size(), chunks = m_corrected ? 1 : 10;
    std::size_t i = 0;
    for (std::size_t chunk = 0; chunk < chunks; ++chunk) {
        const float power1 = m_corrected ? m_power1 : m_power1 * beta1;
        const float root = std::sqrt(1 - (m_corrected ? m_power2 : m_power2 * beta2));
        const float scaled = rate * root / (1 - power1);
        m_power1 *= beta1;
        m_power2 *= beta2;
        for (const std::size_t end = i + size / chunks + (chunk < size % chunks ? 1 : 0); i < end; ++i) {
            m_moment[i] = beta1 * m_moment[i] + (1 - beta1) * gradient[i];
            m_squares[i] = beta2 * m_squares[i] + (1 - beta2) * gradient[i] * gradient[i];
            m_weights[i] -= ownRate(i) * scaled * m_moment[i] / (std::sqrt(m_squares[i]) + epsilon * root);
        }
    }
}

void DenseStore::step(std::span<const float> gradient, float rate) {
    changed();
    const std::string& name = m_table->optimizer.name;
    if (name == "adam")
        return stepAdam(gradient, rate);
    if (name == "adam_d2sum") {
        const float decay = constant("AdaDecayRate"), momentum = constant("MomentDecayRate");
        const float epsilon = constant("AdaEpsilon");
        for (std::size_t i = 0; i < m_weights.size(); ++i) {
            const float count = m_counts[i] = decay * m_counts[i] + 1;
            m_squares[i] = decay * m_squares[i] + gradient[i] * gradient[i];
            // Paddle keeps this moment negated, and saves it so.
            m_moment[i] = momentum * m_moment[i] - (1 - momentum) * gradient[i];
            m_weights[i] += ownRate(i) * rate * m_moment[i] *
                            std::sqrt((count + epsilon * count) / (m_squares[i] + epsilon * count));
        }
        return;
    }
    const float kept = name == "summary" ? attribute("summary_decay_rate", constant("SummaryDecayRate")) : 1;
    const bool sgd = name == "sgd";
    for (std::size_t i = 0; i < m_weights.size(); ++i)
        m_weights[i] = kept * m_weights[i] + (sgd ? -rate * ownRate(i) : 1) * gradient[i];
}

std::vector<Floats*> DenseStore::columns() {
    changed();
    if (m_table->optimizer.name == "adam")
        return {&m_weights, &m_moment, &m_squares};
    if (m_table->optimizer.name == "adam_d2sum")
        return {&m_weights, nullptr, &m_counts, &m_squares, &m_moment};
    return {&m_weights};
}

std::vector<std::string> denseFields(const Table& table) {
    if (table.optimizer.name == "adam")
        return {"weight", "moment1", "moment2"};
    if (table.optimizer.name == "adam_d2sum")
        return {"weight", "moment", "g2sum", "d2sum"};
    return {"weight"};
}

} // namespace shardscope::ps
