#pragma once

#include "ui/scene/paint.h"
#include "ui/scene/reshard_frame.h"
#include "ui/scene/scene.h"

namespace shardscope {

/// One move: a row for each rank and a column for each state of the tensor, with the arrows of a phase between two
/// columns. Where the ranks are too many for rows, a band shows them all in small, and the rows follow one of them.
class ReshardScene : public Scene {
public:
    struct Options {
        /// The size to aim for. A length of 0 is free.
        QSizeF room = {0, 0};
        std::optional<Rank> focus;
        /// A row for every rank, however many.
        bool allRanks = false;
        /// Marks the meshes and placements as things to click.
        bool editable = false;
    };

    enum class Side : std::uint8_t { Source, Target };

    /// A placement's chip or, with no axis, the mesh's.
    struct Control {
        Side side = Side::Source;
        std::optional<int> meshAxis;
        QString text;
        QRectF bounds;
    };

    ReshardScene(ReshardStoryPtr story, Options options);

    QSizeF size() const override { return m_size; }
    void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const override;
    std::optional<Hit> hitAt(QPointF point) const override;

    const ReshardStory& story() const { return *m_story; }
    /// How many beats are over. Between two whole numbers a tile is on its way. It starts at the end.
    double position() const { return m_position; }
    void setPosition(double beats) { m_position = beats; }

    const std::vector<Control>& controls() const { return m_controls; }
    /// Null if there is none, or if the picture is not editable.
    const Control* controlAt(QPointF point) const;
    /// The rank that was asked to be followed.
    std::optional<Rank> focus() const { return m_options.focus; }
    /// The ranks that have a row, ascending.
    std::vector<Rank> shownRanks() const;
    /// The rank whose row or card is at this point.
    std::optional<Rank> rankAt(QPointF point) const;
    /// A rank's frame after `column` phases; empty if it has no row.
    QRectF frameOf(Rank rank, int column) const;
    /// The line under the title: what the last beat did or, at the end, the verdict.
    QString caption() const;

private:
    using Flow = ReshardStory::Flow;

    /// What reaches one rank in one phase.
    struct Inflow {
        std::vector<Flow> flows;
        /// If nothing does, what the rank does by itself.
        QString localWork;
    };

    struct Row {
        Rank rank = 0;
        qreal top = 0;
        /// By column, and by phase.
        std::vector<std::vector<Patch>> patches;
        std::vector<Inflow> inflows;
        std::vector<Patch> wanted;
    };

    struct Card {
        Rank rank = 0;
        int column = 0;
        QRectF bounds;
        /// Scaled to fill the card.
        std::vector<Patch> patches;
        /// The position from which the rank holds this.
        int readyAt = 0;
    };

    void chooseRows(std::size_t most);
    void layOut();
    qreal labelsWidth(int phase) const;
    /// Gives the width of the whole picture.
    qreal layOutColumns(qreal narrowestFrame);
    void addControls(Side side, QPointF topLeft);
    qreal controlsWidth(Side side) const;
    void addCards(int across, qreal side);
    const Row* rowOf(Rank rank) const;
    const Layout& layoutOf(Side side) const;
    QRectF frameAt(const Row& row, int column) const;
    /// How many arrows can end at one frame, each with its own label. Beyond that they are bundled.
    int laneCount() const;
    qreal laneY(const Row& row, std::size_t lane, std::size_t lanes) const;
    QString labelOf(const Flow& flow) const;
    QString tooltipOf(const Row& row, int column) const;
    /// The beat that is under way or was last, unless the move is at rest at its start or end.
    std::optional<int> currentBeat() const;
    bool goesWrong(Rank rank) const;
    /// Below the caption: the defect that the move meets, and the way round it.
    QStringList bannerNotes() const;
    std::vector<LegendItem> legend(const Theme& theme) const;

    void paintHeading(QPainter& painter, const Theme& theme) const;
    void paintColumnTitles(QPainter& painter, const Theme& theme) const;
    void paintBand(QPainter& painter, const Theme& theme) const;
    void paintHosts(QPainter& painter, const Theme& theme) const;
    void paintRow(QPainter& painter, const Row& row, const Theme& theme) const;
    void paintOutcome(QPainter& painter, const Row& row, const Theme& theme) const;
    void paintInflow(QPainter& painter, const Row& row, int phase, const Theme& theme) const;
    void paintTilesInFlight(QPainter& painter, const Theme& theme) const;
    void paintMeters(QPainter& painter, const Theme& theme) const;

    static constexpr qreal kMargin = 20;
    static constexpr qreal kLaneHeight = 14;
    static constexpr qreal kMetersHeight = 62;

    ReshardStoryPtr m_story;
    Options m_options;
    TensorProjection m_projection;
    double m_position = 0;
    Rank m_focus = 0;
    std::vector<Row> m_rows;
    std::vector<Card> m_cards;
    std::vector<Control> m_controls;

    QSizeF m_size;
    QSizeF m_frame;
    QRectF m_banner;
    QRectF m_band;
    qreal m_titlesTop = 0;
    qreal m_rowHeight = 0;
    qreal m_metersTop = 0;
    /// The left of each column's frames, and of the frames that show what a wrong move should have given (or 0).
    std::vector<qreal> m_columns;
    qreal m_wantedLeft = 0;
    qreal m_notesLeft = 0;
    /// From a frame to where the arrows' labels begin.
    qreal m_bend = 0;
};

} // namespace shardscope
