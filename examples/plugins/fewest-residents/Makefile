CXXFLAGS ?= -O2 -Wall -Wextra
INCLUDE ?= ../../../plugin-api/include
LIBRARY = libfewest_residents.$(if $(filter Darwin,$(shell uname)),dylib,so)

$(LIBRARY): plugin.cpp
	$(CXX) $(CXXFLAGS) -std=c++11 -shared -fPIC -fvisibility=hidden -I$(INCLUDE) -o $@ plugin.cpp
