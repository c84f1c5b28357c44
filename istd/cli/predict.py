from collections.abc import Sequence

from istd.cli.common import Parser, add_detector_options, load_detector, print_result


def run(argv: Sequence[str]) -> None:
    parser = Parser("predict")
    parser.add_argument("inputs", nargs="+", help="Image files or folders.")
    parser.add_argument("--out", required=True, help="Folder for masks/ and detections.csv.")
    add_detector_options(parser)
    arguments = parser.parse_args(argv)

    from istd.inference.predict import predict

    found = predict(load_detector(arguments), arguments.inputs, arguments.out)
    print_result(found, arguments.json, f"{found['targets']} targets in {found['frames']} frames; see {arguments.out}")
