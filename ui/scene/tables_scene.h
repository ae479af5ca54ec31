#pragma once

#include "ps/load.h"
#include "ui/scene/plot.h"

namespace shardscope {

/// What the picture of the tables shows.
struct TablesPicture {
    ViewState state;
    /// At the cursor, of the selected table.
    ps::Load load{0, 0};
    std::optional<ps::MessageId> message;
    /// The top keys are still being counted.
    bool counting = false;
};

/// The picture of this state, without a run's top keys. Nothing if there is neither a run, nor ids, nor saved rows.
std::optional<TablesPicture> tablesPictureOf(const ViewState& state, std::optional<ps::MessageId> message);

/// Trainers and servers with the messages in flight, the bytes between them, each server's rows and queue, and the
/// most frequent keys.
class TablesScene : public Scene {
public:
    static constexpr QSizeF kSmallest = {760, 440};

    /// `titled` adds what a still image needs.
    TablesScene(TablesPicture picture, QSizeF size, bool titled);

    /// For the same workspace and table, at another moment or selection. It keeps the plot's layout.
    void setPicture(TablesPicture picture);
    const TablesPicture& picture() const { return m_picture; }
    /// Where the top keys are listed.
    const QRectF& keysBox() const { return m_keys; }
    /// The time under a point of the plot.
    std::optional<Moment> momentAt(QPointF point) const;

    QSizeF size() const override { return m_size; }
    void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const override;
    std::optional<Hit> hitAt(QPointF point) const override;

private:
    void draw(QPainter& painter, const Theme& theme, std::vector<Hit>* hits) const;

    TablesPicture m_picture;
    QSizeF m_size;
    bool m_titled;
    QRectF m_flow;
    QRectF m_matrices;
    QRectF m_servers;
    QRectF m_keys;
    std::optional<PlotFigure> m_plot;
};

} // namespace shardscope
