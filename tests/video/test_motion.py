"""Simulated flights, judged with a stand-in for the network that takes every strong spot for a target."""

from functools import cache

import cv2
import numpy as np
import pytest

from istd.imaging.detections import decide
from istd.video.camera import Camera, move
from istd.video.motion import Judge

SHAPE = (128, 160)
STRONG, FAINT = 0.4, 0.1


@cache
def ground(seed=0):
    texture = cv2.GaussianBlur(np.random.default_rng(seed).standard_normal((300, 400), np.float32), (0, 0), 2)
    return 0.3 + 0.04 * texture / texture.std()


def view(time, spots=(), pan=0.0, scene=0, noise=0.004):
    """The camera has panned right by `pan`. Spots are x, y and height on the sensor; a `scene` of None is sky."""
    frame = np.full(SHAPE, 0.3, np.float32)
    if scene is not None:
        frame = cv2.warpAffine(ground(scene), np.array([[1, 0, -pan], [0, 1, -50.0]]), SHAPE[::-1])
    rows, columns = np.ogrid[: SHAPE[0], : SHAPE[1]]
    for x, y, height in spots:
        frame += height * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 2)
    return frame + noise * np.random.default_rng(time).standard_normal(SHAPE, np.float32)


def network(frame):
    height = frame - cv2.blur(frame, (9, 9))
    return decide(1 / (1 + np.exp(-60 * (height - 0.18))), 0.5)


def judged(frames):
    judge = Judge(0.5, 12)
    return [judge(frame, network(frame), None) for frame in frames]


def assert_follows(detections, *courses, start=0):
    """From `start` on, each course has a target under a number of its own, and there is no other."""
    numbers = set()
    for time, detection in list(enumerate(detections))[start:]:
        assert len(detection.targets) == len(courses), time
        for index, course in enumerate(courses):
            nearest = min(detection.targets, key=lambda t: np.hypot(t.x - course[time][0], t.y - course[time][1]))
            assert (nearest.x, nearest.y) == pytest.approx(course[time][:2], abs=1.5), time
            numbers.add((index, nearest.track))
    assert len(numbers) == len({track for _, track in numbers}) == len(courses)


def flight(height, frames=30, x=30, y=60, speed=1.5):
    return [(x + speed * time, y + 0.3 * time, height) for time in range(frames)]


@pytest.mark.parametrize("speed", [0, 0.4, 7, 30])
def test_the_camera_is_followed(speed):
    camera, total = Camera(), np.eye(3)
    for time in range(7):
        step = camera(view(time, pan=speed * time))
        assert step.state == ("registered" if time else "lost")
        total = step.transform @ total
    assert move(np.array([[80, 60]]), total)[0] == pytest.approx([80 - 6 * speed, 60], abs=0.25)


@pytest.mark.parametrize("speed", [0, 1.5, 3])
def test_soft_clouds_are_followed_behind_a_rotor_that_has_all_the_sharp_corners(speed):
    camera, total, clouds = Camera(), np.eye(3), cv2.GaussianBlur(ground(), (0, 0), 3)
    for time in range(20):
        frame = cv2.warpAffine(clouds, np.array([[1, 0, -speed * time], [0, 1, -50.0]]), SHAPE[::-1])
        cv2.ellipse(frame, ((80, 60), (36, 10), 40 * time), 1, cv2.FILLED)
        step = camera(frame + 0.002 * np.random.default_rng(time).standard_normal(SHAPE, np.float32))
        assert step.state == ("registered" if time else "lost")
        total = step.transform @ total
    assert move(np.array([[80, 60]]), total)[0] == pytest.approx([80 - 19 * speed, 60], abs=0.5)


def test_a_cut_is_lost_and_a_sky_is_featureless():
    camera = Camera()
    states = [camera(view(time, scene=scene)).state for time, scene in enumerate((0, 0, 1, 1, None, None))]
    assert states == ["lost", "registered", "lost", "registered", "lost", "featureless"]


@pytest.mark.parametrize(("pan", "scene"), [(0, 0), (0.7, 0), (4, 0), (0, None)])
def test_a_mover_too_faint_for_the_network_is_found(pan, scene):
    course = flight(FAINT)
    frames = [view(time, [spot], pan * time, scene) for time, spot in enumerate(course)]
    assert not any(network(frame).targets for frame in frames)
    detections = judged(frames)
    assert_follows(detections, course, start=7)
    last = detections[-1]
    again = decide(last.probabilities, 0.5)
    assert np.array_equal(again.mask, last.mask)
    assert again.targets[0].score == last.targets[0].score


@pytest.mark.parametrize(("pan", "scene"), [(0, 0), (2, 0), (0, None)])
def test_a_large_mover_that_the_network_misses_is_one_target(pan, scene):
    judge, nothing, found = Judge(0.5), decide(np.full(SHAPE, 1e-4, np.float32), 0.5), []
    for time in range(30):
        x, aircraft = 40 + 2 * time, np.zeros(SHAPE, np.float32)
        cv2.ellipse(aircraft, ((x, 60), (22, 9), 0), 0.5, cv2.FILLED)
        cv2.line(aircraft, (x - 3, 50), (x + 3, 70), 0.5, 2)
        frame = view(time, pan=pan * time, scene=scene) + cv2.GaussianBlur(aircraft, (0, 0), 0.8)
        found.append([(t.track, np.hypot(t.x - x, t.y - 60) < 12) for t in judge(frame, nothing, None).targets])
    assert found[10:] == [[(1, True)]] * 20


@pytest.mark.parametrize("speed", [0.3, 0.8])
def test_a_drone_that_the_network_misses_above_a_tree_line_is_one_target(speed):
    judge, nothing, found = Judge(0.5), decide(np.full(SHAPE, 1e-4, np.float32), 0.5), []
    trees = np.arange(SHAPE[0])[:, None] > 76 + 3 * np.sin(np.arange(SHAPE[1]) / 1.5)
    for time in range(50):
        x = 50 + speed * time
        frame = view(time, [(x + offset, 64, height) for offset, height in ((-4, 0.3), (0, 0.15), (4, 0.3))])
        frame += cv2.GaussianBlur(np.float32(0.5) * trees, (0, 0), 0.8)
        found.append([(t.track, np.hypot(t.x - x, t.y - 64) < 6) for t in judge(frame, nothing, None).targets])
    assert found[20:] == [[(1, True)]] * 30


@pytest.mark.parametrize("speed", [0, 0.02])
def test_a_faint_spot_is_found_once_it_has_crept_a_pixel_or_two(speed):
    course = [(60 + speed * time, 60, STRONG) for time in range(130)]
    frames = [view(time, [spot]) for time, spot in enumerate(course)]
    judge = Judge(0.5)
    detections = [judge(frame, decide(network(frame).probabilities.clip(max=0.3), 0.5), None) for frame in frames]
    assert_follows(detections, *([course] if speed else []), start=100)


@pytest.mark.parametrize("scene", [0, None])
def test_an_empty_scene_stays_empty_through_changes_of_gain(scene):
    frames = [view(time, pan=time / 2, scene=scene) * (1 + time // 10 % 2 / 2) - time / 300 for time in range(40)]
    assert not any(detection.targets for detection in judged(frames))


def test_a_faint_mover_outlasts_a_change_of_gain():
    course = flight(FAINT)
    frames = [view(time, [spot], time / 2) * (1 if time < 15 else 0.6) for time, spot in enumerate(course)]
    assert_follows(judged(frames), course, start=7)


@pytest.mark.parametrize("height", [STRONG, FAINT])
def test_a_target_that_stops_over_ground_is_kept(height):
    course = flight(height, 15) + [flight(height, 15)[-1]] * 70
    assert_follows(judged(view(time, [spot]) for time, spot in enumerate(course)), course, start=7)


@pytest.mark.parametrize(("pan", "scene"), [(0, None), (0, 0), (1, 0)])
def test_a_target_that_hovers_from_the_start_is_kept(pan, scene):
    course = [(100 - pan * time, 60, STRONG) for time in range(40)]
    assert_follows(judged(view(time, [spot], pan * time, scene) for time, spot in enumerate(course)), course)


@pytest.mark.parametrize("threshold", [0.02, 0.5, 0.999])
@pytest.mark.parametrize("above", [False, True])
def test_a_models_own_threshold_holds_for_what_hovers_alone(threshold, above):
    judge, odds = Judge(threshold), threshold / (1 - threshold) * (20 if above else 0.8)
    for time in range(60):
        frame = view(time, [(60, 60, STRONG)], scene=None)
        single = decide(network(frame).mask * np.float32(odds / (1 + odds)), threshold)
        assert len(judge(frame, single, None).targets) == above


def test_a_usual_threshold_cuts_the_scores_and_does_not_change_them():
    frames = [view(time, [spot]) for time, spot in enumerate(flight(FAINT))]
    scores = {}
    for threshold in (0.3, 0.5, 0.7):
        judge = Judge(threshold)
        (target,) = [judge(frame, decide(0 * frame, threshold), None) for frame in frames][-1].targets
        scores[threshold] = target.score
    assert max(scores.values()) - min(scores.values()) < 0.01


def test_a_high_threshold_cuts_what_only_motion_finds():
    judge = Judge(0.9999)
    frames = [view(time, [spot]) for time, spot in enumerate(flight(FAINT))]
    assert not any(judge(frame, decide(0 * frame, 0.9999), None).targets for frame in frames)


def test_a_swarm_may_hover_in_the_sky():
    swarm = [(50 + 12 * column, 40 + 12 * row, STRONG) for row in range(3) for column in range(4)]
    assert_follows(judged(view(time, swarm, scene=None) for time in range(10)), *([spot] * 10 for spot in swarm))


def test_a_wing_tip_is_no_second_target_but_a_neighbour_is():
    body, neighbour = flight(STRONG), flight(STRONG, y=90)
    frames = []
    for time, (x, y, height) in enumerate(body):
        wings = [(x + offset, y, height / 2) for offset in range(-8, 9)]
        frames.append(view(time, [*wings, (x + 2, y - 4.5, 2 * height), neighbour[time]], scene=None))
    assert all(len(network(frame).targets) == 3 for frame in frames)
    assert_follows(judged(frames), body, neighbour, start=1)


def test_lamps_among_other_lights_are_scenery():
    course = flight(STRONG, y=20)
    town = [(15 + 9 * place, 100 + 7 * (place % 2), STRONG if place % 4 == 0 else 0.15) for place in range(15)]
    frames = [view(time, [spot, *town]) for time, spot in enumerate(course)]
    assert len(network(frames[9]).targets) == 5
    detections = judged(frames)
    assert_follows(detections, course, start=1)
    assert detections[9].probabilities[80:].max() < 0.5


@pytest.mark.parametrize("height", [STRONG, FAINT])
def test_what_is_on_the_sensor_goes_and_a_followed_target_stays(height):
    course = [(80 + np.sin(time / 2) / 2, 60 + np.cos(time / 3) / 2, height) for time in range(30)]
    frames = np.array([view(time, [spot, (30, 100, STRONG)], 1.5 * time) for time, spot in enumerate(course)])
    frames[:, 20, 130], frames[:, 90, 120] = 1, frames[:, 90, 120] + 0.12
    assert_follows(judged(frames), course, start=8)


def test_a_flash_is_not_reported_and_a_newcomer_is_from_its_second_frame():
    spots = {5: [(40, 40, STRONG)], 9: [(120, 90, STRONG)], 10: [(122, 90, STRONG)]}
    detections = judged(view(time, spots.get(time, ())) for time in range(11))
    assert [len(detection.targets) for detection in detections] == [0] * 10 + [1]


def test_a_fast_target_keeps_its_number_and_an_erratic_one_is_still_reported():
    course = flight(STRONG, 5, x=10, speed=33)
    assert_follows(judged(view(time, [spot]) for time, spot in enumerate(course)), course)
    leaps = [view(time, [(20 + 110 * (time % 2), 20 + 15 * time, STRONG)]) for time in range(6)]
    assert [len(detection.targets) for detection in judged(leaps)] == [1] * 6


def test_a_track_outlasts_a_gap_and_a_frozen_shutter():
    course = flight(STRONG, 60, speed=2)
    frames = [view(time, [] if 10 <= time < 16 else [spot]) for time, spot in enumerate(course)]
    frames[25:50] = [frames[24]] * 25
    course[25:50] = [course[24]] * 25
    detections = judged(frames)
    assert not any(detection.targets for detection in detections[10:16])
    assert_follows(detections[:10] + detections[16:], course[:10] + course[16:])


def test_after_a_cut_the_single_frame_decides():
    frames = [view(time, [(30 + 20 * time, 60, STRONG)], scene=time) for time in range(4)]
    for frame, detection in zip(frames, judged(frames), strict=True):
        assert np.array_equal(detection.probabilities, network(frame).probabilities)
        assert len(detection.targets) == 1


def test_frames_may_be_tiny_flat_or_change_their_size():
    shapes = [(1, 1), (2, 500), (17, 31), (900, 64), SHAPE]
    rng = np.random.default_rng(0)
    frames = [scale * rng.random(shape, np.float32) for shape in shapes for scale in (0, 0.01, 1, 1)]
    assert [detection.mask.shape for detection in judged(frames)] == [frame.shape for frame in frames]
