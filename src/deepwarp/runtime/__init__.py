"""Precision, threads, devices and memory: how programs run, whatever they compute."""
