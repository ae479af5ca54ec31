#pragma once

// Tensors by ranks: a cell for each, which shows in miniature what part of the tensor the rank stored.

#include "ui/scene/scene.h"
#include "workspace/checkpoint_report.h"

#include <set>

namespace shardscope {

class RankCells {
public:
    RankCells() = default;
    explicit RankCells(const checkpoint::Checkpoint& saved);

    Rank count() const { return m_count; }
    /// The ranks' numbers, as many as fit.
    void paintHeader(QPainter& painter, const QRectF& box, const Theme& theme) const;
    void paintRow(QPainter& painter, const QRectF& box, const checkpoint::SavedTensor& tensor,
                  const Theme& theme) const;

private:
    QRectF cellOf(const QRectF& box, Rank rank) const;

    Rank m_count = 1;
    std::set<Rank> m_missing;
};

class CheckpointRanksScene : public Scene {
public:
    /// Of more than `mostRows` tensors, it shows those around `marked`.
    CheckpointRanksScene(std::shared_ptr<const CheckpointReport> report, std::string marked, qreal width,
                         std::size_t mostRows);

    QSizeF size() const override;
    void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const override;

private:
    std::shared_ptr<const CheckpointReport> m_report;
    std::string m_marked;
    qreal m_width;
    RankCells m_cells;
    std::vector<const checkpoint::SavedTensor*> m_rows;
};

} // namespace shardscope
