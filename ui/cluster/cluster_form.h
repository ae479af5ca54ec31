#pragma once

#include "cluster/parameters.h"

#include <QWidget>

class QComboBox;
class QFormLayout;
class QLineEdit;

namespace shardscope {

/// A field for each figure of a cluster. It changes nothing itself: it only says what the user asked for.
class ClusterForm : public QWidget {
    Q_OBJECT

public:
    explicit ClusterForm(QWidget* parent = nullptr);

    /// A field in which the user is typing keeps its text.
    void setCluster(const Cluster& cluster);

signals:
    /// `what` is as in "Undo <what>".
    void edited(const shardscope::Cluster& cluster, const QString& what);
    void refused(const QString& reason);

private:
    struct Field {
        QLineEdit* edit = nullptr;
        std::function<std::string(const Cluster&)> text;
    };
    using Changer = std::function<Result<Cluster>(Cluster, const std::string&)>;

    QLineEdit* addField(const std::string& key, const QString& label, const QString& name, const std::string& help,
                        std::function<std::string(const Cluster&)> text, Changer change);
    void addParameter(const ClusterParameter& parameter, const QString& heading);
    void addList(const std::string& key, const QString& label, const QString& example, const std::string& help);

    Cluster m_cluster;
    QFormLayout* m_form;
    QComboBox* m_preset;
    std::vector<Field> m_fields;
};

} // namespace shardscope
