#pragma once

#include "pch_ui.h"

#include <QSignalSpy>
#include <QTemporaryDir>
#include <QTest>
