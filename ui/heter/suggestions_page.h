#pragma once

#include "ui/document/background_task.h"
#include "ui/document/document.h"
#include "workspace/heter_report.h"

#include <QWidget>

class QLabel;
class QPlainTextEdit;
class QPushButton;
class QSpinBox;
class QStandardItemModel;
class QTableView;

namespace shardscope {

/// The best cuts and worker counts for some machines. It searches whenever it is in sight and its question has changed.
class SuggestionsPage : public QWidget {
    Q_OBJECT

public:
    explicit SuggestionsPage(Document& document);

    /// Takes the document's workspace. A job that was newly opened also brings its own machines.
    void reload(bool opened);
    bool busy() const { return m_search.busy(); }

signals:
    void chosen(const shardscope::heter::Design& design);

protected:
    void showEvent(QShowEvent* event) override;

private:
    void search();
    void showResult(const Result<heter::Suggestion>& result);
    void showCode();
    /// Null if no row is selected.
    const heter::Design* selected() const;

    Document& m_document;
    std::shared_ptr<const HeterReport> m_report;
    std::map<std::string, QSpinBox*> m_counts;
    QLabel* m_summary;
    QStandardItemModel* m_model;
    QTableView* m_table;
    QPlainTextEdit* m_code;
    QPushButton* m_apply;
    QPushButton* m_copy;
    /// By row.
    std::vector<heter::Design> m_designs;
    bool m_stale = true;
    BackgroundTask m_search;
};

} // namespace shardscope
