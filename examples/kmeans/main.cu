#include <shardrun/command.hpp>

#include "kmeans.hpp"

int main(int argc, char** argv) {
  return shardrun::command_main(argc, argv, {kmeans::entry()});
}
