cmake_minimum_required(VERSION 3.25)
project(piecewise LANGUAGES CXX)

find_package(shardrun REQUIRED)
shardrun_add_program(piecewise piecewise.cu)
