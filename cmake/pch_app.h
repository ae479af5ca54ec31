#pragma once

#include "pch_core.h"

#include <nlohmann/json.hpp>
