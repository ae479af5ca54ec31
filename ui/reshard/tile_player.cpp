#include "ui/reshard/tile_player.h"

#include "ui/widgets/controls.h"

#include <QAction>
#include <QHBoxLayout>
#include <QLabel>
#include <QSlider>
#include <QVariantAnimation>

#include <algorithm>
#include <cmath>

namespace shardscope {

TilePlayer::TilePlayer(QWidget& owner)
    : m_motion(new QVariantAnimation(this)), m_slider(new QSlider(Qt::Horizontal)), m_count(plainLabel({}, Tone::Dim)) {
    auto* row = new QHBoxLayout(this);
    row->setContentsMargins({});
    row->setSpacing(2);
    const auto add = [&](const QString& text, const QString& icon, const QKeySequence& key,
                         const std::function<void()>& act) {
        QAction* action = addNamedAction(&owner, text, icon, key);
        action->setShortcutContext(Qt::WidgetWithChildrenShortcut);
        connect(action, &QAction::triggered, this, act);
        return action;
    };
    add("Before the Move", "restart", Qt::SHIFT | Qt::Key_J, [this] { reset(m_beats, 0); });
    add("Previous Tile", "step-back", Qt::Key_J, [this] { step(-1); });
    add("Play the Move Backwards", "play-back", Qt::SHIFT | Qt::Key_K, [this] { play(-1); });
    m_play = add("Play the Move", "play", Qt::Key_K, [this] { play(1); });
    add("Next Tile", "step", Qt::Key_L, [this] { step(1); });
    add("After the Move", "to-end", Qt::SHIFT | Qt::Key_L, [this] { reset(m_beats, m_beats); });

    m_slider->setAccessibleName("Tile");
    m_slider->setFixedWidth(160);
    m_slider->setPageStep(1);
    m_count->setFixedWidth(fontMetrics().horizontalAdvance("0000 of 0000"));
    row->addSpacing(6);
    row->addWidget(m_slider);
    row->addSpacing(6);
    row->addWidget(m_count);
    connect(m_slider, &QSlider::valueChanged, this, [this](int value) { reset(m_beats, value); });
    connect(m_motion, &QVariantAnimation::valueChanged, this, [this](const QVariant& value) {
        if (moving())
            present(value.toDouble());
    });
    connect(m_motion, &QVariantAnimation::finished, this, [this] { reset(m_beats, m_goal); });
}

bool TilePlayer::moving() const {
    return m_motion->state() == QAbstractAnimation::Running;
}

void TilePlayer::reset(int beats, int over) {
    m_motion->stop();
    m_playing = false;
    m_play->setIcon(themedIcon("play"));
    m_beats = beats;
    m_goal = std::clamp(over, 0, beats);
    m_slider->setEnabled(beats > 0);
    present(m_goal);
}

void TilePlayer::step(int by) {
    reset(m_beats, m_playing ? static_cast<int>(std::lround(m_position)) : m_goal);
    glideTo(std::clamp(m_goal + by, 0, m_beats), 320);
}

void TilePlayer::play(int direction) {
    if (m_playing)
        return reset(m_beats, static_cast<int>(m_goal > m_position ? std::ceil(m_position) : std::floor(m_position)));
    const int end = direction > 0 ? m_beats : 0;
    reset(m_beats, m_goal == end ? m_beats - end : m_goal);
    // A long move plays faster, and takes about as long as one of 20 tiles.
    glideTo(end, std::clamp(12'000 / std::max(m_beats, 1), 10, 600));
    m_playing = moving();
    m_play->setIcon(themedIcon(m_playing ? "pause" : "play"));
}

void TilePlayer::glideTo(int beats, int millisecondsPerBeat) {
    const int from = std::exchange(m_goal, beats);
    if (from == beats)
        return;
    m_motion->setStartValue(static_cast<double>(from));
    m_motion->setEndValue(static_cast<double>(beats));
    m_motion->setDuration(std::abs(beats - from) * millisecondsPerBeat);
    m_motion->start();
}

void TilePlayer::present(double position) {
    m_position = position;
    const int over = static_cast<int>(m_goal < position ? std::floor(position) : std::ceil(position));
    const QSignalBlocker quiet(m_slider);
    m_slider->setRange(0, m_beats);
    m_slider->setValue(over);
    m_count->setText(QStringLiteral("%1 of %2").arg(over).arg(m_beats));
    Q_EMIT moved();
}

} // namespace shardscope
