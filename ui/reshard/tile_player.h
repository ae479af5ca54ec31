#pragma once

#include <QWidget>

class QAction;
class QLabel;
class QSlider;
class QVariantAnimation;

namespace shardscope {

/// Steps and plays through a move's beats. A step takes effect at once, and the motion only shows it.
class TilePlayer : public QWidget {
    Q_OBJECT

public:
    /// Its actions are added to `owner`, and their keys work anywhere within that.
    explicit TilePlayer(QWidget& owner);

    /// Stops, and stands after `over` of `beats` beats.
    void reset(int beats, int over);
    /// What is to be drawn now; between two beats while a tile is on its way.
    double position() const { return m_position; }
    bool moving() const;

signals:
    void moved();

private:
    void step(int by);
    void play(int direction);
    void glideTo(int beats, int millisecondsPerBeat);
    void present(double position);

    QVariantAnimation* m_motion;
    QSlider* m_slider;
    QLabel* m_count;
    QAction* m_play = nullptr;
    int m_beats = 0;
    /// Where the motion ends.
    int m_goal = 0;
    double m_position = 0;
    bool m_playing = false;
};

} // namespace shardscope
