cmake_minimum_required(VERSION 4.4)
project(kmeans LANGUAGES CXX)

find_package(shardrun REQUIRED)
shardrun_add_program(kmeans main.cu)
