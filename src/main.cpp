#include "shardrun/command.hpp"

int main(int argc, char** argv) {
  return shardrun::command_main(argc, argv, shardrun::builtin_jobs());
}
