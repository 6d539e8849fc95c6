"""The sizes of a DETR, as a training script reads them from its command line."""

import argparse


def get_args_parser():
    parser = argparse.ArgumentParser("DETR")
    parser.add_argument("--backbone_widths", default=[64, 128, 256, 512], type=int, nargs="+")
    parser.add_argument("--hidden_dim", default=256, type=int)
    parser.add_argument("--dim_feedforward", default=2048, type=int)
    parser.add_argument("--nheads", default=8, type=int)
    parser.add_argument("--enc_layers", default=6, type=int)
    parser.add_argument("--dec_layers", default=6, type=int)
    parser.add_argument("--num_queries", default=100, type=int)
    parser.add_argument("--num_classes", default=91, type=int)
    return parser
