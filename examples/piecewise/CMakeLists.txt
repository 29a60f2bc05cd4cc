cmake_minimum_required(VERSION 4.4)
project(piecewise LANGUAGES CXX)

find_package(shardrun REQUIRED)
shardrun_add_program(piecewise piecewise.cu)
