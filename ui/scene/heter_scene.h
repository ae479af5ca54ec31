#pragma once

#include "heter/moment.h"
#include "ui/scene/scene.h"
#include "workspace/heter_report.h"

#include <QPolygonF>

#include <set>

namespace shardscope {

/// What the viewer has done to the picture, beyond the shared state.
struct HeterLook {
    /// A cut in the user's hand: how many of its ops would be above it, and the pointer's height.
    struct Drag {
        int cut = 0;
        int above = 0;
        qreal y = 0;
    };

    std::set<int> openBlocks;
    std::set<int> openCuts;
    std::optional<Drag> drag;
};

/// A column for each device, with forward going down and backward going up; beside them, what crosses each cut.
class HeterScene final : public Scene {
public:
    /// The workspace must have a heter report with flows.
    HeterScene(ViewState state, HeterLook look);

    QSizeF size() const override { return m_size; }
    void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const override;
    std::optional<Hit> hitAt(QPointF point) const override;

    /// The cut whose line can be grabbed at this point.
    std::optional<int> handleAt(QPointF point) const;
    QRectF handleOf(int cut) const { return m_cuts[cut].handle; }
    QRectF blockBounds(int stage) const { return m_blocks[stage].bounds; }
    QRectF cutBounds(int cut) const { return m_cuts[cut].list; }
    /// The row of an op of the one-device program, if its block is open.
    std::optional<QRectF> opBounds(int op) const;

    static constexpr qreal kRow = 17;

private:
    struct BlockBox {
        QRectF bounds;
        /// Forward, and then backward: from the half's heading to its last row.
        std::array<QRectF, 2> halves;
        bool open = false;
        /// Where its ops begin, and how many workers have a row.
        qreal opsTop = 0;
        int workerRows = 0;
        std::vector<heter::WorkerMoment> workers;
    };
    struct TensorRow {
        std::size_t boundary = 0;
        int variable = 0;
        QRectF bounds;
    };
    struct CutBox {
        qreal y = 0;
        QRectF handle;
        QRectF list;
        std::array<QPolygonF, 2> paths;
        std::vector<TensorRow> rows;
        bool open = false;
        int hidden = 0;
    };
    /// A micro-batch where it is at the cursor.
    struct Token {
        enum class Kind : std::uint8_t { Running, Queued, Travelling, More };

        QRectF bounds;
        Kind kind = Kind::Running;
        heter::MicroBatch batch;
        ProcessId process = -1;
        int stage = 0;
        /// For More: how many it stands for.
        int count = 0;
    };

    // heter_scene.cpp: where things are.
    void layOutBlock(int stage, qreal left, qreal top);
    qreal listCut(int cut);
    void placeCut(int cut, qreal y);
    void placeTokens();
    const heter::Half& halfOf(int stage, int half) const;
    /// Backward ops go up, so the first of them has the last row.
    QRectF opRow(int stage, int half, int place) const;
    QRectF workerRow(int stage, int worker) const;
    Hit opHit(int stage, int op, const QRectF& bounds) const;
    Hit tensorHit(int cut, const TensorRow& row) const;
    QString blockTooltip(int stage) const;

    // heter_scene_paint.cpp
    void paintHeading(QPainter& painter, const Theme& theme) const;
    void paintBlock(QPainter& painter, const QRectF& visible, int stage, const Theme& theme) const;
    void paintOps(QPainter& painter, const QRectF& visible, int stage, int half, const Theme& theme) const;
    void paintCut(QPainter& painter, int cut, const Theme& theme) const;
    void paintTensor(QPainter& painter, const TensorRow& row, bool open, const Theme& theme) const;
    void paintToken(QPainter& painter, const Token& token, const Theme& theme) const;
    void paintRounds(QPainter& painter, const Theme& theme) const;
    void paintDrag(QPainter& painter, const Theme& theme) const;
    QString opName(int op) const;

    ViewState m_state;
    HeterLook m_look;
    const HeterReport& m_report;
    const heter::Split& m_split;
    const heter::Flows& m_flows;
    std::vector<std::pair<QString, QRectF>> m_columns;
    std::vector<BlockBox> m_blocks;
    std::vector<CutBox> m_cuts;
    std::vector<Token> m_tokens;
    /// The ops of the one-device program that some thread is in at the cursor.
    std::set<int> m_opsAtCursor;
    QRectF m_rounds;
    QRectF m_heading;
    QRectF m_legend;
    QSizeF m_size;
};

/// An op of the one-device program, as the stage that has it runs it.
Selection selectionOfOp(const HeterReport& report, int stage, int op);
/// "float32 [8, 4]: 0.31, -1.2, …" of a tensor as it last crossed by `moment`.
std::string crossingValue(const Workspace& workspace, std::size_t boundary, const std::string& name, Moment moment);

} // namespace shardscope
