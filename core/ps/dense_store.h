#pragma once

#include "ps/report.h"

namespace shardscope::ps {

/// One server's slice of a dense table, with its optimizer.
class DenseStore {
public:
    DenseStore(const Table& table, int server, int servers, bool corrected = false);

    const Table& table() const { return *m_table; }
    /// Where the slice starts in the whole table.
    std::size_t first() const { return m_first; }
    /// The same pointer until the weights change.
    std::shared_ptr<const Rows> weights();
    void set(Floats weights);
    float firstRate() const { return constant("LearningRate"); }
    /// Takes a step. A sync table only adds the gradient up.
    void push(std::span<const float> gradient, float rate);
    /// Takes a step on the mean of what a sync table has added up, if it has anything.
    void release(float rate);
    /// The columns of a saved line, for reading or writing; null for one that is always 0.
    std::vector<Floats*> columns();
    /// Whether Paddle takes the optimizer's single numbers for further columns, as it does on a slice of one weight.
    bool savesScalars() const { return !m_corrected && m_weights.size() == 1; }
    /// Those numbers, in the optimizer's order.
    Floats scalars() const;
    /// Adam's powers of its two decay rates.
    std::pair<float, float> powers() const { return {m_power1, m_power2}; }
    void setPowers(float first, float second);
    /// Multiplies the rate of the weights from `first` up to `end`, counted over the whole table.
    void scaleRate(std::size_t first, std::size_t end, float factor);
    /// How often its values have changed; and those values, a row for each weight, as `denseFields` names them.
    std::int64_t changes() const { return m_changes; }
    Rows snapshot() const;
    Bytes bytes() const;

private:
    /// The value of an array that is filled with a constant.
    float constant(std::string_view name) const;
    /// What the user gave the optimizer, which only a corrected job heeds.
    float attribute(std::string_view name, float paddles) const;
    float ownRate(std::size_t i) const { return m_rates.empty() ? 1 : m_rates[i]; }
    void changed();
    void step(std::span<const float> gradient, float rate);
    void stepAdam(std::span<const float> gradient, float rate);

    const Table* m_table;
    bool m_corrected;
    std::size_t m_first;
    Floats m_weights;
    Floats m_moment;
    Floats m_squares;
    Floats m_counts;
    Floats m_rates;
    std::int64_t m_changes = 0;
    float m_power1;
    float m_power2;
    Floats m_sum;
    int m_summed = 0;
    std::shared_ptr<const Rows> m_published;
};

/// What a dense table stores for each weight: "weight", and then its optimizer's state.
std::vector<std::string> denseFields(const Table& table);

} // namespace shardscope::ps
