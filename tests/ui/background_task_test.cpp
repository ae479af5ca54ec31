#include "tests/support/test.h"
#include "ui/document/background_task.h"

#include <QTest>

#include <semaphore>

namespace shardscope {

class BackgroundTaskTest : public QObject {
    Q_OBJECT

    std::counting_semaphore<> m_gate{0};
    std::atomic<int> m_begun = 0;
    std::vector<int> m_delivered;

    /// Work that does not heed a stop, and ends only when the gate lets it, if `held`.
    void request(BackgroundTask& task, int number, bool held) {
        task.start(
            [this, number, held](Progress&) {
                ++m_begun;
                if (held)
                    m_gate.acquire();
                return number;
            },
            [this](int result) { m_delivered.push_back(result); });
    }

private slots:
    void init() {
        m_begun = 0;
        m_delivered.clear();
    }

    void onlyTheNewestRequestIsDoneAndNobodyWaits() {
        BackgroundTask task;
        request(task, 1, true);
        request(task, 2, false);
        request(task, 3, false);
        const bool waited = task.busy() && m_begun <= 1;
        m_gate.release();
        QVERIFY(waited);
        QTRY_VERIFY(!task.busy());
        QCOMPARE(m_delivered, std::vector{3});
        QCOMPARE(m_begun.load(), 2);
    }

    void overlappingWorkDoesNotQueue() {
        BackgroundTask task(nullptr, BackgroundTask::Overlap::Allowed);
        request(task, 1, true);
        request(task, 2, false);
        const bool overtook = QTest::qWaitFor([&] { return !task.busy(); });
        m_gate.release();
        QVERIFY(overtook);
        QCOMPARE(m_delivered, std::vector{2});
    }

    void stoppedWorkDeliversNothing() {
        BackgroundTask task;
        request(task, 1, false);
        task.stopAndWait();
        QCOMPARE(m_begun.load(), 1);
        QCOMPARE(task.progress(), nullptr);
        QCoreApplication::processEvents();
        QVERIFY(m_delivered.empty());
    }
};

SHARDSCOPE_TEST(BackgroundTaskTest)

} // namespace shardscope

#include "background_task_test.moc"
